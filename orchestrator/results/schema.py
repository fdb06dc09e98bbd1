"""The columns of a run's tables."""

import polars as pl

FORMAT_VERSION = 1

CELL = ("benchmark", "dtype", "device", "threads", "backend")
"""The columns that identify a row. GPU cells have `threads` 1."""

LIMIT = "limit"
"""The backend name of the streaming pass in the samples. It has no row in the results."""

FAILED = ("wrong", "error", "timeout")
STATUSES = ("ok", *FAILED, "unchecked", "unsupported", "skipped")

RESULTS = pl.Schema(
    {
        "suite": pl.String,
        "benchmark": pl.String,
        "dtype": pl.String,
        "threads": pl.Int64,
        "shape": pl.String,
        "backend": pl.String,
        "median_ms": pl.Float64,
        "iqr_ms": pl.Float64,
        "status": pl.String,
        "op": pl.String,
        "device": pl.String,
        "detail": pl.String,
        "speedup": pl.Float64,
        "speedup_low": pl.Float64,
        "speedup_high": pl.Float64,
        "verdict": pl.String,
        "bytes": pl.Int64,
        "gb_per_s": pl.Float64,
        "limit_ms": pl.Float64,
        "pct_of_limit": pl.Float64,
        "baseline": pl.String,
        "flags": pl.String,
        "checked": pl.Boolean,
        "rounds": pl.Int64,
        "cache": pl.String,
        "launch_us": pl.Float64,
        "compile_ms": pl.Float64,
        "family": pl.String,
        "operands": pl.String,
        "case_key": pl.String,
        "machine": pl.String,
        "naive_bytes": pl.Int64,
        "unfused_bytes": pl.Int64,
        "temp_bytes": pl.Int64,
        "temp_bytes_no_reuse": pl.Int64,
        "run": pl.String,
        "calls": pl.Int64,
        "code": pl.String,
    }
)

SAMPLES = pl.Schema(
    {
        **{column: RESULTS[column] for column in CELL},
        "round": pl.Int64(),
        "ms": pl.Float64(),
        "calls": pl.Int64(),
        "run": pl.String(),
    }
)


def conform(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """`table` with the schema's columns first, absent ones null; any others follow."""
    absent = [name for name in schema if name not in table.columns]
    filled = table.with_columns(pl.Series(name, [None] * table.height) for name in absent)
    return filled.select(
        *(pl.col(name).cast(dtype) for name, dtype in schema.items()), pl.exclude(schema.names())
    )
