"""What differs between two runs besides their times."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from orchestrator.compare.pairing import CellKey, Change, Row, same_case
from orchestrator.report.units import counted
from orchestrator.results import Run

NAMES_SHOWN = 3


def in_setup(old: Run, new: Run) -> Iterator[str]:
    if not (old.meta.get("machines") and new.meta.get("machines")):
        yield "A run does not record its machine, so the machines may differ."
    elif hardware := _differences(_values(old, "machines"), _values(new, "machines")):
        yield f"The machines differ, and ratios need not carry over: {hardware}."
    if versions := _differences(_values(old, "versions"), _values(new, "versions")):
        yield f"The versions differ: {versions}."
    for role, run in (("old", old), ("new", new)):
        if not run.complete:
            yield f"The {role} run was cut short. Finish it with --resume."
        if not run.results.filter(status="ok")["checked"].all():
            yield f"The {role} run has unchecked rows, from a CSV file."


def in_cells(old: dict[CellKey, Row], new: dict[CellKey, Row]) -> Iterator[str]:
    for column, plural in (("baseline", "baselines"), ("cache", "cache states")):
        pairs = {(old[cell][column], new[cell][column]) for cell in new if cell in old}
        for before, after in sorted(pair for pair in pairs if all(pair) and pair[0] != pair[1]):
            yield f"The {plural} differ: {before}, now {after}."
    kinds = {
        "Not compared, since the case's definition differs": [
            cell for cell in new if cell in old and not same_case(old[cell], new[cell])
        ],
        "Missing from the new run": [cell for cell in old if cell not in new],
        "Only in the new run": [cell for cell in new if cell not in old],
    }
    for kind, cells in kinds.items():
        if cells:
            yield f"{kind}: {_listed(cells)}."


def in_references(
    old: dict[CellKey, Row], new: dict[CellKey, Row], changes: list[Change], threshold: float
) -> Iterator[str]:
    """A baseline is not gated, so its own change is worth a word: it moves every ratio."""
    used = {change.cell._replace(backend=change.reference) for change in changes}
    for name in dict.fromkeys(change.reference for change in changes):
        pairs = [(old[c], new[c]) for c in used if c.backend == name and c in old]
        moves = [
            (after["median_ms"] / after["limit_ms"]) / (before["median_ms"] / before["limit_ms"])
            for before, after in pairs
            if before["limit_ms"] and after["limit_ms"]
        ]
        if moves and abs(median(moves) - 1) > threshold:
            yield (
                f"The baseline {name} itself changed by {median(moves) - 1:+.0%} in time against "
                "the limit. That is not gated, and it shifts every ratio here."
            )
    covered = used | {change.cell for change in changes}
    unjudged = [
        cell
        for cell, row in new.items()
        if cell in old and cell not in covered and same_case(old[cell], row)
        if old[cell]["status"] == row["status"] == "ok" and cell.backend != row["baseline"]
    ]
    if unjudged:
        yield f"Not compared, for want of a baseline in both runs: {_listed(unjudged)}."


def _listed(cells: list[CellKey]) -> str:
    def some(names: list[str]) -> str:
        distinct = list(dict.fromkeys(names))
        rest = f" and {len(distinct) - NAMES_SHOWN} more" if distinct[NAMES_SHOWN:] else ""
        return ", ".join(distinct[:NAMES_SHOWN]) + rest

    backends, cases = some([c.backend for c in cells]), some([c.benchmark for c in cells])
    return f"{counted(len(cells), 'cell')} of {backends}, in {cases}"


def _values(run: Run, section: str) -> dict[str, set[str]]:
    """Each fact's values, over a run's machines or over the runs merged into it."""
    sources: list[dict[str, Any]] = (
        list(run.meta["machines"].values())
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
