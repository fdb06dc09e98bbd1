"""Rows that another harness timed: nobody checked their results, or paired their timings."""

import polars as pl

from orchestrator.measuring.verdicts import Estimate, verdict
from orchestrator.results.schema import CELL

UNKNOWN_MACHINE = "unknown machine"
BOUNDS = ("speedup_low", "speedup_high")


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


def unpaired(
    their_ms: pl.Expr, their_iqr: pl.Expr, ms: pl.Expr, iqr: pl.Expr
) -> dict[str, pl.Expr]:
    """A speed-up from two medians that were not timed side by side.

    Half an IQR each way is a median's 95% interval at 15 samples, which strided-rs takes.
    """
    shares = (their_iqr / their_ms).fill_null(0) ** 2 + (iqr / ms).fill_null(0) ** 2
    speedup, reach = their_ms / ms, (shares.sqrt() / 2).clip(0, 100).exp()  # it must stay finite
    return {"speedup": speedup, "speedup_low": speedup / reach, "speedup_high": speedup * reach}


def with_speedups(rows: pl.DataFrame, baseline: str | None = None) -> pl.DataFrame:
    """Ratios to `baseline`, or else to PyTorch or the first backend, on the same device.

    Where cells repeat, the nth measurement of a backend meets the nth of the baseline.
    """
    backend = pl.col("backend")
    wanted = (
        backend.filter(backend == (baseline or "")),
        backend.filter(backend.str.contains("torch")),
    )
    first = pl.coalesce(*(each.first() for each in wanted), backend.first())
    is_baseline = backend == pl.col("baseline")
    # A file may use one name for several shapes. Only then does the shape tell its cases apart.
    variant = pl.when(backend.is_duplicated().any().over(CELL[:-1])).then("shape")
    own = pl.col("median_ms"), pl.col("iqr_ms")
    theirs = [
        each.filter(is_baseline).first().over("variant", *CELL[:-1], "repeat") for each in own
    ]
    rows = (
        rows.with_columns(variant=variant)
        .with_columns(
            baseline=pl.when(backend.n_unique() > 1).then(first).over("device"),
            repeat=pl.int_range(pl.len()).over("variant", *CELL),
        )
        .with_columns(**unpaired(theirs[0], theirs[1], *own))
        .with_columns(pl.when(is_baseline).then("speedup").otherwise(c).alias(c) for c in BOUNDS)
    )
    found = [
        verdict(Estimate(*ratio)) if ratio[0] and not base else None
        for base, *ratio in rows.select(is_baseline, "speedup", *BOUNDS).iter_rows()
    ]
    return rows.with_columns(verdict=pl.Series(found, dtype=pl.String)).drop("variant", "repeat")
