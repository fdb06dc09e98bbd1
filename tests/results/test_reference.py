"""The published runs are in every format that has been released, and must keep opening whole."""

from pathlib import Path

import polars as pl
import pytest

from orchestrator.results import load
from orchestrator.results.schema import CELL

REFERENCE = Path(__file__).parents[2] / "reports" / "reference"


@pytest.mark.parametrize("name", ["zen5-full", "h200-full", "h200-scaling", "h200-gpu"])
def test_a_published_run_opens_whole(name):
    run = load(REFERENCE / name)
    stored = pl.read_parquet(REFERENCE / name / "results.parquet")
    assert run.results.select(stored.columns).equals(stored)
    assert run.meta["complete"]
    timed = run.results.filter(status="ok")
    medians = run.samples.group_by(CELL).agg(pl.col("ms").median())
    joined = timed.join(medians, on=CELL)
    assert len(joined) == len(timed) > 0
    assert joined["ms"].to_list() == pytest.approx(joined["median_ms"].to_list())
