"""Judges two saved runs, which were not timed side by side, so the machine may have drifted."""

import math
from collections import Counter, defaultdict
from statistics import median, quantiles
from typing import Any

import polars as pl

from orchestrator.compare import differences
from orchestrator.compare.comparison import Change, Comparison, Judgement
from orchestrator.measuring.side_by_side import CellKey, status_text
from orchestrator.measuring.verdicts import Estimate, verdict
from orchestrator.report.cells import labelled
from orchestrator.report.contrast import paired
from orchestrator.results import Run, RunError, merge
from orchestrator.results.schema import CELL, LIMIT
from runners.worker.backends import BUILT_IN

Row = dict[str, Any]


def compare(old: Run, new: Run, threshold: float = 0.05) -> Comparison:
    if not 0 <= threshold < math.inf:
        raise RunError(f"the threshold is {threshold}. Give a fraction, such as 0.05 for 5%.")
    sides = {"old": old, "new": new}
    both = pl.concat(
        [each.results.with_columns(run=pl.lit(n)) for n, each in sides.items()],
        how="diagonal_relaxed",
    )
    cells = labelled(Run(both, pl.DataFrame(), {}))
    joined = paired(cells.filter(run="old"), cells.filter(run="new"))
    rows = {CellKey(row["case"], *(row[c] for c in CELL[1:])): row for row in joined.to_dicts()}
    broken = {
        cell: status_text(row["status"] or "missing: the run was cut short", row["detail"])
        for cell, row in rows.items()
        if row["status_first"] == "ok" != row["status"] and (row["status"] or not new.complete)
    }
    timed = {cell: row for cell, row in rows.items() if row["speedup"] and row["alike"]}
    notes = [*differences.in_setup(old, new), *differences.in_cells(rows)]
    run = merge([old, new], ["old", "new"])
    return Comparison(run, "Old against new", threshold, _judged(timed, threshold), broken, notes)


def _judged(rows: dict[CellKey, Row], threshold: float) -> list[Judgement]:
    """A change must hold against the drift of every *witness*, something that did not change."""
    unchanged = {c for c, row in rows.items() if row["code"] and row["code"] == row["code_first"]}
    witnesses: dict[CellKey, dict[str, float]] = defaultdict(dict)
    for cell, row in rows.items():
        beside = witnesses[cell._replace(backend="")]
        if row["limit_ms"] and row["limit_ms_first"]:
            beside[LIMIT] = row["limit_ms_first"] / row["limit_ms"]
        if cell in unchanged:
            beside[cell.backend] = row["speedup"]
    judgements = {}
    lanes: dict[tuple[Any, ...], list[float]] = {}
    for cell, row in rows.items():
        if cell[2:] not in lanes:
            cases = (moves for at, moves in witnesses.items() if at[2:4] == cell[2:4])
            moves = [move for each in cases for by, move in each.items() if by != cell.backend]
            # The middle half, so that a few disturbed witnesses do not blind the gate.
            lanes[cell[2:]] = quantiles(moves, method="inclusive") if moves[1:] else moves
        here = [m for by, m in witnesses[cell._replace(backend="")].items() if by != cell.backend]
        drifts = here + lanes[cell[2:]] or [1.0]
        speedup = Estimate(
            row["speedup"] / median(here or drifts),
            row["speedup_low"] / max(drifts),
            row["speedup_high"] / min(drifts),
        )
        change = Change(cell, row["median_ms_first"], row["median_ms"], speedup)
        judgements[cell] = Judgement(change, verdict(speedup, 1 + threshold))
    # Luck can slow a case for a worker's whole life, by half if it has threads. But the digest of a
    # user's backend misses the packages that it calls, so on one thread that gets no such benefit.
    sizes = Counter(cell[2:] for cell in unchanged)
    alike = Counter((cell[2:], judgements[cell].verdict) for cell in unchanged)
    for cell in (cell for cell in unchanged if cell.threads != 1 or cell.backend in BUILT_IN):
        change, found = judgements[cell]
        if found != "same" and 2 * alike[cell[2:], found] < sizes[cell[2:]]:
            judgements[cell] = Judgement(change, "inconclusive")
    return list(judgements.values())
