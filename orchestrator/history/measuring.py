"""Measures one backend at the commits of a range, and keeps what it found in the user's cache."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from orchestrator.building.cache import cache_folder
from orchestrator.config.suite import Suite
from orchestrator.machine import Machine
from orchestrator.measuring.nursery import Nursery
from orchestrator.measuring.side_by_side import CellKey, Pairs, Statuses, checked, side_by_side
from orchestrator.measuring.verdicts import BAND
from orchestrator.measuring.worker import NOT_LOADED
from orchestrator.results import RunError
from orchestrator.results.store import write_atomically
from orchestrator.revisions.copies import as_of
from orchestrator.revisions.git import Commit, Repository
from orchestrator.running.identity import conditions, measured_key
from runners.worker.identity import digest

_PASSING = ('"error:', '"timeout:', '"skipped: needs')
"""Statuses, as JSON, that may be gone next time: a package was missing, or memory was short."""


@dataclass
class Trail:
    """Commits go by their positions in `commits`."""

    suite: Suite
    repository: Repository
    commits: list[Commit]
    nursery: Nursery
    unbuilt: dict[int, str] = field(default_factory=dict)
    """Why a commit was passed over."""
    spans: dict[tuple[int, int], dict[CellKey, Pairs]] = field(default_factory=dict)
    _built: dict[int, tuple[Suite, Statuses]] = field(default_factory=dict)

    def builds(self, at: int) -> bool:
        if at not in self._built and at not in self.unbuilt:
            try:
                suite = as_of(self.suite, self.repository, self.commits[at])
                found = self._kept({at: suite}, "checking", lambda: checked(suite, self.nursery))
                if all(NOT_LOADED in status for status in found.values()):
                    raise RunError(next(iter(found.values())).partition(": ")[2])
                self._built[at] = suite, found
            except RunError as error:
                self.unbuilt[at] = str(error).splitlines()[0]
        return at in self._built

    def differ(self, low: int, high: int) -> bool:
        """A change that noise could explain is still worth a closer look."""
        (old, before), (new, after) = self._built[low], self._built[high]

        def measure() -> dict[CellKey, Any]:
            found = side_by_side(old, new, before, after, self.nursery)
            return {cell: asdict(pairs) for cell, pairs in found.items()}

        if (low, high) not in self.spans:
            found = self._kept({low: old, high: new}, "timing", measure)
            self.spans[low, high] = {cell: Pairs(**each) for cell, each in found.items()}
        return any(
            not 1 / BAND <= pairs.speedup.value <= BAND
            if pairs.ok
            else "ok" in (pairs.old, pairs.new)
            for pairs in self.spans[low, high].values()
        )

    def _kept(
        self, suites: dict[int, Suite], doing: str, measure: Callable[[], dict[CellKey, Any]]
    ) -> dict[CellKey, Any]:
        machine, names = Machine.here().label, [self.commits[at].id for at in suites]
        facts = [
            (
                conditions(each, machine),
                each.timeout,
                [(c.name, measured_key(c)) for c in each.cases],
            )
            for each in suites.values()
        ]
        path = cache_folder() / "measurements" / f"{digest([json.dumps([names, facts]).encode()])}"
        what = f"{self.suite.baseline} at {' and '.join(name[:9] for name in names)}"
        print(f"{'reusing' if path.exists() else doing} {what}", file=sys.stderr)
        if path.exists():
            return {CellKey(*cell): value for cell, value in json.loads(path.read_text())}
        found = measure()
        if not any(cause in json.dumps(list(found.values())) for cause in _PASSING):
            write_atomically(path, json.dumps(list(found.items())).encode())
        return found
