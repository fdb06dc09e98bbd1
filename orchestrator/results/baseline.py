"""A finished run's speed-ups over another of its backends."""

from collections import defaultdict
from dataclasses import replace
from math import isfinite, log
from statistics import median
from typing import Any

import polars as pl

from orchestrator.measuring import verdicts
from orchestrator.results.run import Run, RunError
from orchestrator.results.schema import CELL
from orchestrator.results.unchecked import UNKNOWN_MACHINE, unpaired, with_speedups

RATIOS = ("speedup", "speedup_low", "speedup_high")
Row = dict[str, Any]


def rebased(run: Run, name: str) -> Run:
    """In a merge, a run that lacks that backend keeps its own baseline."""
    backends = run.results["backend"].unique(maintain_order=True).to_list()
    if name not in backends:
        raise RunError(f"--baseline: there is no backend {name!r}. Name one of {backends}.")
    foreign = pl.col("machine").eq_missing(UNKNOWN_MACHINE)
    # Files of one backend each are paired with one another.
    source = pl.when(~foreign | (pl.col("backend").n_unique().over("run") > 1)).then(
        pl.col("run").fill_null("")
    )
    parts = []
    for part in run.results.with_row_index().with_columns(source=source).partition_by("source"):
        if name in part["backend"] and part["machine"][0] == UNKNOWN_MACHINE:
            part = with_speedups(part, name)
        elif name in part["backend"]:
            part = _from_rounds(part, run.samples, name)
        parts.append(part)
    return replace(run, results=pl.concat(parts).sort("index").drop("index", "source"))


def _from_rounds(results: pl.DataFrame, samples: pl.DataFrame, name: str) -> pl.DataFrame:
    """A published run may have left its samples out, and then only its medians are known."""
    rounds: dict[tuple[Any, ...], list[float]] = defaultdict(list)
    for *cell, _, ms in samples.group_by("run", *CELL, "round").agg("ms").sort("round").iter_rows():
        rounds[*cell].append(log(max(median(ms), verdicts.SHORTEST_MS)))
    # A time far beyond the limit has no share of it, and is compared with nothing.
    believed = pl.col("limit_ms").is_null() | pl.col("pct_of_limit").is_not_null()
    own = [pl.when(believed).then(column) for column in ("median_ms", "iqr_ms")]
    theirs = [each.filter(pl.col("backend") == name).first().over(CELL[:-1]) for each in own]
    rows = results.with_columns(
        baseline=pl.lit(name), **unpaired(theirs[0], theirs[1], own[0], own[1])
    ).to_dicts()
    for row in rows:
        cell = [row["run"], *(row[column] for column in CELL)]
        _judge(row, rounds[*cell[:-1], name], rounds[*cell])
    return pl.DataFrame(rows, results.schema)


def _judge(row: Row, theirs: list[float], ours: list[float]) -> None:
    # This flag is about a verdict against the former baseline.
    flags = [line for line in (row["flags"] or "").splitlines() if "from Python" not in line]
    row |= {"verdict": None, "flags": "\n".join(flags) or None}
    if row["speedup"] and row["backend"] == row["baseline"]:
        row |= dict.fromkeys(RATIOS, 1.0)
    elif row["speedup"]:
        ratio = verdicts.Estimate(*(row[column] for column in RATIOS))
        if ours and theirs:
            ratio = verdicts.estimate([a - b for a, b in zip(theirs, ours, strict=False)])
        bounds = ratio[1:] if isfinite(ratio.high) else (None, None)
        row |= dict(zip(RATIOS, (ratio.value, *bounds), strict=True))
        row["verdict"] = verdicts.verdict(ratio)
