import json
import os

import pytest
from polars.testing import assert_frame_equal

from orchestrator.results import RunError, load, save
from tests.results.synthetic import make_run


@pytest.fixture
def saved(tmp_path):
    run = make_run()
    save(run, tmp_path / "run [1]")
    return run


@pytest.mark.parametrize("name", ["", "run.json", "results.parquet"])
def test_a_run_comes_back_as_it_was_saved(saved, name):
    again = load(saved.directory / name)
    assert_frame_equal(again.results, saved.results)
    assert_frame_equal(again.samples, saved.samples)
    assert (again.meta, again.directory) == (saved.meta, saved.directory)


@pytest.mark.parametrize("results", ["results.csv", "results.parquet"])
def test_run_json_and_one_results_file_are_enough(saved, results):
    for name in ("samples.parquet", results):
        (saved.directory / name).unlink()
    again = load(saved.directory)
    assert_frame_equal(again.results, saved.results, check_exact=True)
    assert again.samples.is_empty()


def test_a_newer_format_is_refused(saved):
    (saved.directory / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(RunError, match=r"format_version 2.*Upgrade"):
        load(saved.directory)


@pytest.mark.parametrize("name", ["run.json", "results.parquet", "samples.parquet"])
@pytest.mark.parametrize("length", [0, 40])
def test_a_truncated_file_is_named(saved, name, length):
    os.truncate(saved.directory / name, length)
    with pytest.raises(RunError, match=name):
        load(saved.directory)


def test_a_path_that_is_no_run(tmp_path):
    with pytest.raises(RunError, match="does not exist"):
        load(tmp_path / "typo")
    with pytest.raises(RunError, match="is not a run"):
        load(tmp_path)


def test_a_full_disk_leaves_the_old_run_whole(saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    files = sorted(saved.directory.iterdir())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match="No space left"):
        save(make_run(["other"]), saved.directory)
    assert sorted(saved.directory.iterdir()) == files
    assert_frame_equal(load(saved.directory).results, saved.results)
