"""A run's results with the labels that every part of the report groups them by."""

import polars as pl

from orchestrator.report.units import counted
from orchestrator.results import Run
from orchestrator.results.schema import CELL

CASE = ("case", "dtype")
"""One row of a chart."""

IS_PEER = pl.col("backend").ne_missing(pl.col("baseline"))


def labelled(run: Run, *, by_run: bool = False) -> pl.DataFrame:
    """Adds `case`, `setting` and `panel`, which with dtype and backend identify a row.

    A *setting* is a machine or a run whose cells must be kept apart from the others'. A *panel* is
    a device and thread count in one setting: only within it are backends peers.
    """
    shape = pl.col("shape")
    cells = run.results.with_columns(
        pl.col(pl.Float64).fill_nan(None),
        # A CSV may use one name for several shapes.
        several=shape.drop_nulls().n_unique().over("run", "benchmark", "dtype") > 1,
    ).with_columns(
        case=pl.when(pl.col("several").any().over("benchmark", "dtype"))
        .then(pl.concat_str("benchmark", shape, separator=" ", ignore_nulls=True))
        .otherwise("benchmark"),
    )
    cells = cells.with_columns(setting=pl.col("run").fill_null("") if by_run else _setting(cells))
    repeat = pl.int_range(1, pl.len() + 1).over("setting", "case", *CELL)
    cells = cells.with_columns(
        setting=pl.when(repeat > 1)
        .then(pl.format("{} repeat {}", "setting", repeat).str.strip_chars())
        .otherwise("setting")
    )
    titles = [
        " \N{MIDDLE DOT} ".join(filter(None, (place(device, threads), setting)))
        for device, threads, setting in cells.select("device", "threads", "setting").iter_rows()
    ]
    return cells.with_columns(panel=pl.Series(titles, dtype=pl.String))


def place(device: str, threads: int | None) -> str:
    if device == "cuda":
        return "GPU"
    return f"CPU, {counted(threads, 'thread') if threads else 'threads unset'}"


def panels(cells: pl.DataFrame) -> list[pl.DataFrame]:
    """CPU before GPU, then by threads, then settings in the order that they were merged in."""
    return cells.sort("device", "threads", maintain_order=True).partition_by("panel")


def _setting(cells: pl.DataFrame) -> pl.Expr:
    """Merged runs join up where they complement each other on one machine, and only there."""
    if cells["run"].n_unique() <= 1:
        return pl.lit("")
    machine = pl.col("machine").unique().sort().str.join(" + ").over("run")
    cells = cells.with_columns(machine=machine)
    clash = cells.select(
        repeats=pl.col("run").n_unique().over("machine", *CELL).max() > 1,
        baselines=pl.col("baseline").drop_nulls().n_unique().over("machine", "device").max() > 1,
        meanings=pl.col("case_key")
        .drop_nulls()
        .n_unique()
        .over("machine", "benchmark", "dtype")
        .max()
        > 1,
    )
    if any(clash.row(0)):
        return pl.col("run")
    return machine if cells["machine"].n_unique() > 1 else pl.lit("")
