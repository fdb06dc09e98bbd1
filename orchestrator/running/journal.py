"""The finished cases of a run, one file each, from which its tables are built."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.config.suite import Suite
from orchestrator.results import RunError
from orchestrator.results.store import write_atomically
from orchestrator.running.identity import measured_key
from runners.worker.case import Case

FOLDER = "journal"
SLURM_LOGS = "slurm"

Record = dict[str, Any]


class Journal:
    def __init__(self, directory: str | Path, suite: Suite) -> None:
        self._folder = Path(directory, FOLDER)
        self._cases = suite.cases
        # A file is named for what its case means. Cases that mean the same each get their own.
        self._entries: dict[tuple[str, str], Path] = {}
        seen: Counter[str] = Counter()
        for case in suite.cases:
            key = measured_key(case)
            seen[key] += 1
            self._entries[case.name, case.dtype] = self._folder / f"{key}-{seen[key]}.json"

    def begin(self, conditions: dict[str, Any], stamp: Record) -> Record:
        """Records the conditions, or holds them to those recorded. Returns the stamp of the run's
        start: when that was, and at which commit."""
        path = self._folder / "conditions.json"
        # Jobs that were submitted may yet write cases, under the conditions of that time.
        if (
            not any(self._folder.glob("*-*.json"))
            and not self._folder.with_name(SLURM_LOGS).exists()
        ):
            content = stamp | {"conditions": conditions}
            write_atomically(path, json.dumps(content, indent=1).encode())
            return stamp
        advice = (
            "Without it nothing says how the finished cases were measured. Restore it, or start"
            " again with another --output."
        )
        first = _read(path, {"started": str, "conditions": dict}, advice)
        before = first.pop("conditions")
        names = before | conditions
        if changed := ", ".join(name for name in names if before.get(name) != conditions.get(name)):
            raise RunError(
                f"cannot resume {self._folder.parent}: {changed} changed since it began, so the "
                "results would not be comparable. Change it back, or choose another --output."
            )
        return first

    def missing(self, among: Sequence[Case] | None = None) -> list[Case]:
        present, cases = self._listing(), self._cases if among is None else among
        return [c for c in cases if self._entries[c.name, c.dtype].name not in present]

    def _listing(self) -> set[str]:
        """NFS remembers for a minute that a name was not found, but checks a folder afresh when it
        is opened. So no case's file is asked for by name until it is listed."""
        try:
            return set(os.listdir(self._folder))
        except FileNotFoundError:
            return set()

    def write(self, case: Case, record: Record) -> None:
        write_atomically(self._entries[case.name, case.dtype], json.dumps(record).encode())

    def records(self) -> Iterator[tuple[Case, Record]]:
        """Each finished case of the suite, in its order."""
        present = self._listing()
        for case in self._cases:
            path = self._entries[case.name, case.dtype]
            if path.name in present:
                yield case, _read(path, {"rows": list}, "Delete it, then --resume.")


def _read(path: Path, fields: dict[str, type], advice: str) -> Record:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RunError(f"cannot read {path} ({error}). {advice}") from error
    for name, kind in fields.items():
        if not isinstance(record, dict) or not isinstance(record.get(name), kind):
            raise RunError(f"cannot read {path} (it has no `{name}`). {advice}")
    return dict(record)
