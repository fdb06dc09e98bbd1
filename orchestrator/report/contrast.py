"""One setting against another: old against new, or machine against machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import polars as pl

from orchestrator.report.cells import CASE, panels
from orchestrator.report.units import ABSENT, counted, ratio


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


def between_settings(cells: pl.DataFrame) -> Contrast | None:
    """Each later setting against the first one, cell by cell and never across devices."""
    timed = cells.filter(pl.col("median_ms") > 0)
    keys = [*CASE, "device", "threads", "backend"]
    timed = timed.filter(pl.len().over(keys) > 1)
    if timed.is_empty():
        return None
    first = timed["setting"][0]
    pairs = timed.filter(pl.col("setting") != first).join(
        timed.filter(setting=first), on=keys, suffix="_first", maintain_order="left"
    )
    alike = pairs.filter((pl.col("case_key") == pl.col("case_key_first")).fill_null(True))
    if alike.is_empty():
        return None
    notes = []
    if unlike := pairs.height - alike.height:
        notes.append(f"Left out: {counted(unlike, 'cell')} whose case differs under the same name.")
    points = alike.with_columns(
        own_speedup="speedup",
        speedup=pl.col("median_ms_first") / pl.col("median_ms"),
        speedup_low=pl.lit(None, pl.Float64),
        speedup_high=pl.lit(None, pl.Float64),
    )
    header = ("where", "backend", "cells", "speed, here over there", "speed-up there", "and here")
    rows = [_row(own) for panel in panels(points) for own in panel.partition_by("backend")]
    machines = (alike["machine"] != alike["machine_first"]).any()
    return Contrast(
        title="Machine against machine" if machines else "Run against run",
        summary="Geometric means over the cells that both ran, on the same device and threads.",
        notes=notes,
        tables=[Table(f"Against {first}", header, rows)],
        points=points,
        caption=f"Right of the line is faster than {first}. These times were not taken side "
        "by side, so they have no interval. To judge a change of code, use compare.",
    )


def _row(own: pl.DataFrame) -> tuple[str, ...]:
    both = own.drop_nulls(["speedup_first", "own_speedup"])
    speedups = (
        ratio(geometric_mean(both[column])) if both.height else ABSENT
        for column in ("speedup_first", "own_speedup")
    )
    speed = ratio(geometric_mean(own["speedup"]))
    return own["panel"][0], own["backend"][0], str(own.height), speed, *speedups
