"""Rows that another harness timed: nobody checked their results, or paired their timings."""

import polars as pl

from orchestrator.results.schema import CELL

UNKNOWN_MACHINE = "unknown machine"


def mark_unchecked(rows: pl.DataFrame) -> pl.DataFrame:
    on_gpu = pl.col("backend").str.contains("(?i)cuda|gpu")
    return with_speedups(
        rows.with_columns(
            op=pl.coalesce("op", "suite"),
            device=pl.coalesce(
                "device", pl.when(on_gpu).then(pl.lit("cuda")).otherwise(pl.lit("cpu"))
            ),
            checked=False,
            machine=pl.lit(UNKNOWN_MACHINE),
        )
    )


def with_speedups(rows: pl.DataFrame) -> pl.DataFrame:
    """Ratios of medians to PyTorch's, or else to the first backend's, on the same device.

    They have no interval, so no verdict but `inconclusive`. Where cells repeat, the nth
    measurement of a backend meets the nth of the baseline.
    """
    backend = pl.col("backend")
    first = pl.coalesce(backend.filter(backend.str.contains("torch")).first(), backend.first())
    is_baseline = backend == pl.col("baseline")
    # A file may use one name for several shapes. Only then does the shape tell its cases apart.
    variant = pl.when(backend.is_duplicated().any().over(CELL[:-1])).then("shape")
    return (
        rows.with_columns(variant=variant)
        .with_columns(
            baseline=pl.when(backend.n_unique() > 1).then(first).over("device"),
            repeat=pl.int_range(pl.len()).over("variant", *CELL),
        )
        .with_columns(
            speedup=pl.col("median_ms")
            .filter(is_baseline)
            .first()
            .over("variant", *CELL[:-1], "repeat")
            / pl.col("median_ms")
        )
        .with_columns(
            verdict=pl.when(pl.col("speedup").is_not_null() & ~is_baseline).then(
                pl.lit("inconclusive")
            )
        )
        .drop("variant", "repeat")
    )
