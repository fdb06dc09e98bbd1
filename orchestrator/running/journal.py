"""The finished cases of a run, one file each, from which its tables are built."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.config.suite import Suite
from orchestrator.results import RunError
from orchestrator.results.store import write_atomically
from orchestrator.running.identity import case_key
from runners.worker.case import Case

FOLDER = "journal"

Record = dict[str, Any]


class Journal:
    def __init__(self, directory: str | Path, suite: Suite) -> None:
        self._folder = Path(directory, FOLDER)
        self._cases = suite.cases
        # A file is named for what its case means. Cases that mean the same each get their own.
        self._entries: dict[tuple[str, str], tuple[str, Path]] = {}
        seen: Counter[str] = Counter()
        for case in suite.cases:
            key = case_key(case)
            seen[key] += 1
            self._entries[case.name, case.dtype] = key, self._folder / f"{key}-{seen[key]}.json"

    def begin(self, conditions: dict[str, Any], started: str) -> str:
        """Records the conditions, or holds them to those recorded. Returns when the run began."""
        path = self._folder / "conditions.json"
        if not path.exists() or not any(self._folder.glob("*-*.json")):
            content = {"started": started, "conditions": conditions}
            write_atomically(path, json.dumps(content, indent=1).encode())
            return started
        first = _read(path)
        before = first["conditions"]
        names = before | conditions
        if changed := ", ".join(name for name in names if before.get(name) != conditions.get(name)):
            raise RunError(
                f"cannot resume {self._folder.parent}: {changed} changed since it began, so the "
                "results would not be comparable. Change it back, or choose another --output."
            )
        return str(first["started"])

    def has(self, case: Case) -> bool:
        return self._entries[case.name, case.dtype][1].exists()

    def missing(self) -> list[Case]:
        return [case for case in self._cases if not self.has(case)]

    def write(self, case: Case, record: Record) -> None:
        write_atomically(self._entries[case.name, case.dtype][1], json.dumps(record).encode())

    def records(self) -> Iterator[tuple[Case, str, Record]]:
        """Each finished case of the suite, in its order, with its key."""
        for case in self._cases:
            key, path = self._entries[case.name, case.dtype]
            if path.exists():
                yield case, key, _read(path)


def _read(path: Path) -> Record:
    try:
        record: Record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RunError(f"cannot read {path} ({error}). Delete it, then --resume.") from error
    return record
