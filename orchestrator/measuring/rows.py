"""Turns the outcome of a case into rows of the results and samples."""

from collections.abc import Iterator
from math import isfinite
from statistics import quantiles
from typing import Any

from orchestrator.measuring import verdicts
from orchestrator.measuring.cell import Cell
from orchestrator.measuring.flags import decided_by_python, flags, is_implausible
from orchestrator.measuring.stages import Outcome

Row = dict[str, Any]


def result_rows(outcome: Outcome, baseline: str) -> Iterator[Row]:
    timed = [cell for cell in outcome.cells if cell.slices]
    limits = {cell.lane: cell.median_ms for cell in outcome.limits if cell.slices}
    believed = [cell for cell in timed if not is_implausible(cell, limits.get(cell.lane))]
    baselines = {cell.lane: baseline for cell in outcome.cells} | outcome.baselines
    bases = {cell.lane: cell for cell in believed if cell.backend == baselines[cell.lane]}
    sizes = outcome.accounts._asdict() if outcome.accounts else {}
    if sizes:
        sizes["bytes"] = sizes.pop("read") + sizes.pop("written")
        del sizes["updated"]
    for cell in outcome.cells:
        row = _identity(cell) | sizes
        row |= {"status": cell.status, "detail": cell.detail, "baseline": baselines[cell.lane]}
        row |= {"cache": cell.lane.cache, "checked": cell.status in ("ok", "wrong")}
        if cell.slices:
            row |= _times(cell, sizes["bytes"], limits.get(cell.lane))
            if any(cell is each for each in believed):
                row |= _comparison(cell, bases.get(cell.lane))
            else:
                row["pct_of_limit"] = None
            found = list(flags(cell, limits.get(cell.lane), timed))
            if row.get("verdict"):
                found += decided_by_python(cell, bases[cell.lane])
            row["flags"] = "\n".join(found) or None
            failed = (limit for limit in outcome.limits if limit.lane == cell.lane and not limit.ok)
            row["detail"] = next((f"no limit: {limit.detail}" for limit in failed), None)
        if cell.observations.temp_bytes is not None:
            row["temp_bytes"] = cell.observations.temp_bytes
        yield row


def sample_columns(outcome: Outcome) -> Iterator[Row]:
    """One entry a cell, in which `round`, `ms` and `calls` are lists."""
    for cell in (*outcome.cells, *outcome.limits):
        if cell.slices:
            yield _identity(cell) | {
                "round": [number for number, taken in enumerate(cell.slices) for _ in taken.ms],
                "ms": cell.samples_ms,
                "calls": [taken.calls for taken in cell.slices for _ in taken.ms],
            }


def _identity(cell: Cell) -> Row:
    return {"device": cell.lane.device, "threads": cell.lane.threads, "backend": cell.backend}


def _times(cell: Cell, moved: int, limit_ms: float | None) -> Row:
    samples, ms = cell.samples_ms, max(cell.median_ms, verdicts.SHORTEST_MS)
    low, _, high = quantiles(samples, method="inclusive") if len(samples) > 1 else (ms, ms, ms)
    compiles = cell.worker and cell.worker.loaded and cell.worker.loaded.compiles
    return {
        "median_ms": ms,
        "iqr_ms": high - low,
        "rounds": len(cell.slices),
        "gb_per_s": moved / ms / 1e6,
        "limit_ms": limit_ms,
        "pct_of_limit": None if limit_ms is None else 100 * limit_ms / ms,
        "launch_us": cell.observations.launch_us,
        "compile_ms": max(cell.first_call_ms - ms, 0.0) if compiles else None,
    }


def _comparison(cell: Cell, base: Cell | None) -> Row:
    if base is None:
        return {}
    if base is cell:
        return dict.fromkeys(("speedup", "speedup_low", "speedup_high"), 1.0)
    ratio = verdicts.speedup(base.slices, cell.slices)
    row: Row = {"speedup": ratio.value, "verdict": verdicts.verdict(ratio)}
    if isfinite(ratio.high):
        row |= {"speedup_low": ratio.low, "speedup_high": ratio.high}
    return row
