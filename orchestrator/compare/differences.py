"""What differs between two runs besides their times."""

from collections.abc import Iterator
from typing import Any

from orchestrator.machine import hardware
from orchestrator.measuring.side_by_side import CellKey
from orchestrator.report.units import counted
from orchestrator.results import Run

NAMES_SHOWN = 3


def in_setup(old: Run, new: Run) -> Iterator[str]:
    if not (old.meta.get("machines") and new.meta.get("machines")):
        yield "A run does not record its machine, so the machines may differ."
    elif parts := _differences(_values(old, "machines"), _values(new, "machines")):
        yield f"The machines differ, and ratios need not carry over: {parts}."
    if versions := _differences(_values(old, "versions"), _values(new, "versions")):
        yield f"The versions differ: {versions}."
    for role, run in (("old", old), ("new", new)):
        if not run.complete:
            yield f"The {role} run was cut short. Finish it with --resume."
        if not run.results.filter(status="ok")["checked"].all():
            yield f"The {role} run has unchecked rows, from a CSV file: their drift is unknown."


def in_cells(rows: dict[CellKey, dict[str, Any]]) -> Iterator[str]:
    states = {(row["cache_first"], row["cache"]) for row in rows.values()}
    for before, after in sorted(pair for pair in states if all(pair) and pair[0] != pair[1]):
        yield f"The cache states differ: {before}, now {after}."
    kinds = {
        "Not compared, since the case's definition differs": "alike",
        "Missing from the new run": "status",
        "Only in the new run": "status_first",
    }
    for kind, column in kinds.items():
        if cells := [cell for cell, row in rows.items() if not row[column]]:
            yield f"{kind}: {listed(cells)}."


def listed(cells: list[CellKey]) -> str:
    def some(names: list[str]) -> str:
        distinct = list(dict.fromkeys(names))
        rest = f" and {len(distinct) - NAMES_SHOWN} more" if distinct[NAMES_SHOWN:] else ""
        return ", ".join(distinct[:NAMES_SHOWN]) + rest

    backends, cases = some([c.backend for c in cells]), some([c.benchmark for c in cells])
    return f"{counted(len(cells), 'cell')} of {backends}, in {cases}"


def _values(run: Run, section: str) -> dict[str, set[str]]:
    """Each fact's values, over a run's machines or over the runs merged into it."""
    sources: list[dict[str, Any]] = (
        list(map(hardware, run.meta["machines"].values()))
        if section == "machines"
        else [meta.get(section, {}) for meta in run.parts.values()]
    )
    values: dict[str, set[str]] = {}
    for source in sources:
        for name, value in source.items():
            values.setdefault(name, set()).add(str(value))
    return values


def _differences(old: dict[str, set[str]], new: dict[str, set[str]]) -> str:
    return "; ".join(
        f"{name} {' or '.join(sorted(old[name]))}, now {' or '.join(sorted(values))}"
        for name, values in new.items()
        if name in old and old[name] != values
    )
