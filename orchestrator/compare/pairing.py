"""Matching two runs' cells, and measuring each one's change against what was timed beside it."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import NormalDist, median
from typing import Any, NamedTuple

from orchestrator.results import Run, RunError
from orchestrator.results.schema import CELL

Row = dict[str, Any]

THE_LIMIT = "the limit"
Z_95 = NormalDist().inv_cdf(0.975)
# A normal sample's median has this standard error, in IQRs over the root of the count.
MEDIAN_ERROR = 1.253 / 1.349
# What strided-rs's script takes, for rows that do not say.
CSV_RUNS = 15


class CellKey(NamedTuple):
    benchmark: str
    dtype: str
    device: str
    threads: int | None
    backend: str


@dataclass(frozen=True)
class Change:
    """One cell in both runs. Changes are natural logarithms of new time over old."""

    cell: CellKey
    op: str
    reference: str
    before: float
    """Its speed over the reference's in the old run."""
    after: float
    error: float
    """The standard error of `slowdown` that the two runs' own rounds show."""
    flagged: bool
    own_slowdown: float
    """The least change seen without this cell's reference: in its time, or against the limit."""

    @property
    def slowdown(self) -> float:
        return math.log(self.before / self.after)


def rows_by_cell(run: Run, role: str) -> dict[CellKey, Row]:
    rows = {CellKey(*(row[c] for c in CELL)): row for row in run.results.iter_rows(named=True)}
    if len(rows) < run.results.height:
        raise RunError(
            f"the {role} run holds some cells more than once, as a merge of repeats or of "
            "machines does. Compare the runs that it was merged from."
        )
    return rows


def same_case(old: Row, new: Row) -> bool:
    """Rows from a CSV have no key, and go by name."""
    return len({old["case_key"], new["case_key"]} - {None}) < 2


def changes(old: dict[CellKey, Row], new: dict[CellKey, Row]) -> list[Change]:
    timed = {
        cell: (old[cell], row)
        for cell, row in new.items()
        if cell in old and row["median_ms"] and old[cell]["median_ms"] and same_case(old[cell], row)
    }
    references = {cell: _reference(cell, timed) for cell in timed}
    # A backend that others are judged by is not judged itself: nothing can tell its change from
    # the machine's. Where there is no such backend, the limit stands in.
    yardsticks = {(c.device, name) for c, name in references.items() if name != c.backend}
    measured = {}
    for cell, name in references.items():
        if name and name != cell.backend:
            measured[cell] = (name, timed[cell._replace(backend=name)])
        elif (cell.device, cell.backend) not in yardsticks and _has_limit(*timed[cell]):
            old_limit, new_limit = ({"median_ms": row["limit_ms"]} for row in timed[cell])
            measured[cell] = (THE_LIMIT, (old_limit, new_limit))

    # How each witness moved against the references over the whole run is drift, not evidence.
    drifts = defaultdict(list)
    for cell, (name, beside) in measured.items():
        for witness, moved in _witnesses(*timed[cell]).items():
            drifts[cell.device, cell.threads, name, witness].append(_moved(*beside) - moved)
    drift = {key: median(values) for key, values in drifts.items()}

    found = []
    for cell, (name, beside) in measured.items():
        rows = timed[cell]
        (before, old_error), (after, new_error) = map(_speed, rows, beside)
        least = min if before > after else max
        own = least(
            _moved(*rows) - moved - drift[cell.device, cell.threads, name, witness]
            for witness, moved in _witnesses(*rows).items()
        )
        flagged = any(row.get("flags") for row in (*rows, *beside))
        error = math.hypot(old_error, new_error)
        found.append(Change(cell, rows[1]["op"], name, before, after, error, flagged, own))
    return found


def _reference(cell: CellKey, timed: dict[CellKey, tuple[Row, Row]]) -> str | None:
    """Either run's baseline, so long as both runs timed it beside this cell."""
    for row in reversed(timed[cell]):
        beside = timed.get(cell._replace(backend=row["baseline"]))
        if beside and all(each["speedup"] for each in (*beside, *timed[cell])):
            return str(row["baseline"])
    return None


def _has_limit(old: Row, new: Row) -> bool:
    return bool(old["limit_ms"] and new["limit_ms"])


def _moved(old: Row, new: Row, column: str = "median_ms") -> float:
    return math.log(new[column] / old[column])


def _witnesses(old: Row, new: Row) -> dict[str, float]:
    """What else a cell's time can be held against, and how far each moved between the runs."""
    return {"clock": 0.0} | (
        {"limit": _moved(old, new, "limit_ms")} if _has_limit(old, new) else {}
    )


def _speed(row: Row, reference: Row) -> tuple[float, float]:
    """A cell's speed over its reference's in one run, and the standard error of its logarithm."""
    if "speedup" not in reference:
        # The limit's own spread is not recorded: take it to be like the cell's.
        return reference["median_ms"] / row["median_ms"], math.sqrt(2) * _spread(row)
    errors = (_error(each) for each in (row, reference) if each["backend"] != each["baseline"])
    return row["speedup"] / reference["speedup"], math.hypot(*errors)


def _error(row: Row) -> float:
    if (row["speedup_low"] or 0) > 0 and math.isfinite(row["speedup_high"]):
        return math.log(row["speedup_high"] / row["speedup_low"]) / (2 * Z_95)
    return math.sqrt(2) * _spread(row)


def _spread(row: Row) -> float:
    relative = float(row["iqr_ms"] or 0) / float(row["median_ms"])
    return MEDIAN_ERROR * relative / math.sqrt(row["rounds"] or CSV_RUNS)
