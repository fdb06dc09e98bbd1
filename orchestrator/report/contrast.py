"""One setting against another: old against new, or machine against machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import polars as pl

from orchestrator.report.cells import CASE, panels
from orchestrator.report.units import ABSENT, counted, ratio
from orchestrator.results.unchecked import unpaired


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Contrast:
    title: str
    summary: str
    notes: list[str]
    tables: list[Table]
    points: pl.DataFrame
    """Labelled cells whose `speedup` and its bounds are the second setting's over the first's."""
    caption: str
    failed: bool | None = None
    """None where nothing is being gated."""


def paired(first: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    """A row for each cell of either, with the columns of `first` under names that end in `_first`.

    `speedup` and its bounds are of `later` over `first`, and `alike` says that the case means the
    same in both. Where a cell repeats, the nth meets the nth.
    """
    keys = [*CASE, "device", "threads", "backend"]
    nth = pl.int_range(1, pl.len() + 1).over("run", *keys)
    numbered = pl.when(nth > 1).then(pl.format("{} ({})", "case", nth)).otherwise("case")
    pairs = later.with_columns(case=numbered).join(
        first.with_columns(case=numbered),
        keys,
        "full",
        suffix="_first",
        nulls_equal=True,
        coalesce=True,
        maintain_order="left_right",
    )

    def same(column: str) -> pl.Expr:
        return pl.col(column) == pl.col(f"{column}_first")

    # Runs without `code` put a region's code in its key, and rows from a CSV have no key.
    renamed = (pl.col("op") == "region") & (pl.col("code") + pl.col("code_first")).is_null()
    keyless = pl.col("case_key").is_null() & pl.col("case_key_first").is_null()
    alike = pl.when(keyless).then(same("shape")).when(renamed).then(same("operands"))
    times = (pl.col(name + side) for side in ("_first", "") for name in ("median_ms", "iqr_ms"))
    return pairs.with_columns(
        alike=alike.otherwise(same("case_key")).fill_null(True),
        own_speedup="speedup",
        **unpaired(*times),
    )


def between_settings(cells: pl.DataFrame) -> Contrast | None:
    """Each later setting against the first one, cell by cell and never across devices."""
    timed = cells.filter(pl.col("median_ms") > 0)
    timed = timed.filter(pl.len().over(*CASE, "device", "threads", "backend") > 1)
    if timed["setting"].n_unique() < 2:
        return None
    first, *later = timed.partition_by("setting")
    pairs = pl.concat(paired(first, each) for each in later).drop_nulls("speedup")
    alike = pairs.filter("alike")
    if alike.is_empty():
        return None
    notes = []
    if unlike := pairs.height - alike.height:
        notes.append(f"Left out: {counted(unlike, 'cell')} whose case differs under the same name.")
    header = ("where", "backend", "cells", "speed, here over there", "speed-up there", "and here")
    rows = [_row(own) for panel in panels(alike) for own in panel.partition_by("backend")]
    machines = (alike["machine"] != alike["machine_first"]).any()
    return Contrast(
        title="Machine against machine" if machines else "Run against run",
        summary="Geometric means over the cells that both ran, on the same device and threads.",
        notes=notes,
        tables=[Table(f"Against {first['setting'][0]}", header, rows)],
        points=alike,
        caption=f"Right of the line is faster than {first['setting'][0]}. These times were not "
        "taken side by side, so a bar shows only their IQRs. To judge a change, use --against.",
    )


def _row(own: pl.DataFrame) -> tuple[str, ...]:
    both = own.drop_nulls(["speedup_first", "own_speedup"])
    speedups = (
        ratio(geometric_mean(both[column])) if both.height else ABSENT
        for column in ("speedup_first", "own_speedup")
    )
    speed = ratio(geometric_mean(own["speedup"]))
    return own["panel"][0], own["backend"][0], str(own.height), speed, *speedups
