import pytest
from polars.testing import assert_frame_equal

from orchestrator.results import RunError, load, merge, save
from tests.results.synthetic import make_run


def test_repeated_cells_are_all_kept_through_two_merges(tmp_path):
    runs = [make_run(seed=seed, noise=0.1) for seed in range(3)]
    for index, run in enumerate(runs):
        run.meta["git_commit"] = str(index)
        save(run, tmp_path / str(index) / "quick")
    save(merge(runs[:2]), tmp_path / "two")
    merged = merge([load(tmp_path / "two"), runs[2]])

    assert list(merged.parts) == ["quick", "quick (2)", "quick (3)"]
    for name, run in zip(merged.parts, runs, strict=True):
        assert_frame_equal(merged.results.filter(run=name).drop("run"), run.results.drop("run"))
        assert_frame_equal(merged.samples.filter(run=name).drop("run"), run.samples.drop("run"))
        assert merged.parts[name] == run.meta


def test_different_machines_never_share_a_label():
    small, large, small_again = (make_run(cpu="Xeon") for _ in range(3))
    large.meta["machines"]["Xeon"]["cores"] = 64
    merged = merge([small, large, small_again], ["a", "b", "c"])
    machine_of = dict(merged.results.select("run", "machine").unique().rows())
    assert machine_of == {"a": "Xeon", "b": "Xeon (2)", "c": "Xeon"}
    assert merged.meta["machines"]["Xeon (2)"]["cores"] == 64


def test_a_merge_is_complete_only_if_all_its_runs_are():
    cut = make_run()
    cut.meta["complete"] = False
    assert merge([make_run(), make_run()]).complete
    assert not merge([make_run(), cut]).complete


def test_nothing_to_merge():
    with pytest.raises(RunError, match="nothing to merge"):
        merge([])
