"""The data behind the page's table of cells."""

import glob
import shlex
from typing import Any

import polars as pl

from orchestrator.results import Run
from orchestrator.results.schema import CELL, RESULTS

# Evenly spaced samples a cell: enough to show their spread, and few enough for 5,000 cells.
MOST_SAMPLES = 48


def table_data(run: Run, cells: pl.DataFrame) -> dict[str, Any]:
    """Columns and rows rather than records, which would repeat each name thousands of times."""
    position, count = pl.int_range(pl.len()), pl.len()
    kept = (position * MOST_SAMPLES) % count < MOST_SAMPLES
    keys = ["run", *CELL]
    samples = run.samples.group_by(keys).agg(
        samples=pl.col("ms").filter(kept).round_sig_figs(4), sample_count=count
    )
    parts = run.parts
    commands = [rerun(cell, parts.get(cell["run"], {})) for cell in cells.iter_rows(named=True)]
    rows = (
        cells.select(*RESULTS.names(), "setting")
        .join(samples, on=keys, how="left", nulls_equal=True, maintain_order="left")
        .with_columns(
            pl.when(pl.col(pl.Float64).is_finite()).then(pl.col(pl.Float64).round_sig_figs(6)),
            rerun=pl.Series(commands, dtype=pl.String),
        )
        .drop("suite", "family", "case_key", "code")
    )
    return {"columns": rows.columns, "rows": rows.rows()}


def rerun(cell: dict[str, Any], meta: dict[str, Any]) -> str | None:
    """The command that measures just this cell, beside its baseline."""
    config = meta.get("config", {})
    if not config.get("source"):
        return None
    backends = dict.fromkeys(filter(None, (cell["baseline"], cell["backend"])))
    options = {
        "-k": glob.escape(cell["benchmark"]),
        "--dtypes": cell["dtype"],
        "--devices": cell["device"],
        "--threads": cell["threads"],
        "--backends": ",".join(backends),
        "--runs": config.get("runs"),
        "--warmups": config.get("warmups"),
    }
    words = [str(word) for option in options.items() if option[1] is not None for word in option]
    return shlex.join(["orchestrate", config["source"], *words])
