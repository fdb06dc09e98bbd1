"""`released/` holds a directory as each released format wrote it. Never edit or rewrite one."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from orchestrator.report import write_report
from orchestrator.results import load
from orchestrator.results.schema import FORMAT_VERSION

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_directory_opens_whole(version, tmp_path):
    folder = shutil.copytree(RELEASED / f"format-{version}", tmp_path / "run")
    run = load(folder)
    for table, name in ((run.results, "results"), (run.samples, "samples")):
        stored = pl.read_parquet(folder / f"{name}.parquet")
        assert len(stored) and table.select(stored.columns).equals(stored)
    assert run.meta == json.loads((folder / "run.json").read_text())
    assert set(run.results["status"]) == {"ok", "wrong", "unsupported", "skipped"}
    assert "=product" in write_report(run, tmp_path).read_text()

    (folder / "results.parquet").unlink()
    assert load(folder).results.equals(run.results)
