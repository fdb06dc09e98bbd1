import polars as pl
import pytest

from orchestrator.results import RunError, load, merge
from orchestrator.results.baseline import rebased
from tests.results.synthetic import make_run

BACKENDS = ("torch", "numpy", "rust")


@pytest.mark.parametrize("source", ["samples", "medians", "csv"])
def test_any_backend_can_be_the_baseline(source, tmp_path):
    run = make_run(backends=BACKENDS)
    if source == "medians":
        run.samples = run.samples.clear()
    elif source == "csv":
        run.results.select(pl.nth(range(9))).write_csv(tmp_path / "theirs.csv")
        run = load(tmp_path / "theirs.csv")
    found = rebased(run, "rust").results.sort("backend", maintain_order=True)
    wanted = make_run(backends=BACKENDS[::-1]).results.sort("backend", maintain_order=True)
    assert found["speedup"].to_list() == pytest.approx(wanted["speedup"].to_list(), rel=0.02)
    assert found.select("baseline", "verdict").equals(wanted.select("baseline", "verdict"))
    assert (found["speedup_low"] <= found["speedup"]).all()


def test_a_merged_run_without_that_backend_keeps_its_own():
    both = merge([make_run(backends=BACKENDS), make_run()], ["a", "b"])
    found = rebased(both, "numpy").results
    assert dict(found.select("run", "baseline").unique().rows()) == {"a": "numpy", "b": "torch"}
    with pytest.raises(RunError, match="no backend 'nmupy'"):
        rebased(both, "nmupy")
