"""One real run, in which a backend cheats or fails in a different way in every case."""

import runpy
from pathlib import Path

import polars as pl
import psutil
import pytest

import orchestrator
from orchestrator.measuring import worker

BACKEND = Path(__file__).with_name("misbehaving.py")
NAMES = [behaviour.__name__ for behaviour in runpy.run_path(str(BACKEND))["BEHAVIOURS"]]

CONFIG = """
backends:
  - {{name: bad, use: {backend}}}
  - torch
  - {{name: unimportable, use: unimportable.py}}
  - triton
baseline: torch
devices: [cpu]
threads: [1, 4000]
timeout: 6
cases:
  - {{name: too_large, op: mul, lhs: [4000000, 1], rhs: [4000000]}}
  - {{name: other_op, op: take, input: [9], index: [4]}}
"""
CASE = """
  - name: {name}
    op: mul
    lhs: {{shape: [3, {rows}], permute: [1, 0]}}
    rhs: [3]
    out: {{strides: [6, 2]}}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    (folder / "unimportable.py").write_text("import no_such_library\n")
    cases = (CASE.format(name=name, rows=at + 2) for at, name in enumerate(NAMES))
    (folder / "suite.yaml").write_text(CONFIG.format(backend=BACKEND) + "".join(cases))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker, "SLACK_BYTES", 200 << 20)
        return orchestrator.run(folder / "suite.yaml", folder / "run", runs=4)


def cell(run, benchmark, backend="bad", threads=1):
    return run.results.filter(benchmark=benchmark, backend=backend, threads=threads).row(
        0, named=True
    )


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("wrong_shape", "wrong", "returned a tensor of shape (3,), not (2, 3)"),
        ("returns_a_copy", "wrong", "returned a new tensor"),
        ("resizes_out", "wrong", "changed the shape, strides or storage of `out`"),
        ("ignores_strides", "wrong", "`out[0, 1]` is"),
        ("does_nothing", "wrong", "never written"),
        ("writes_between_elements", "wrong", "outside the view of `out`"),
        ("writes_past_the_end", "wrong", "outside the storage of `out`"),
        ("changes_an_input", "wrong", "changed `rhs`"),
        ("replays", "wrong", "as a timed call returned"),
        ("raises", "error", "ValueError: [bold]no[/bold] luck (misbehaving.py:"),
        ("declines", "unsupported", "not this one"),
        ("other_op", "unsupported", "no function `take`"),
        ("exits", "error", "SystemExit: 3"),
        ("segfaults_while_timed", "error", "SIGSEGV (Segmentation fault); last words"),
        ("hangs", "timeout", "raise `timeout`"),
        ("leaks", "error", "leak"),
    ],
)
def test_a_fault_costs_its_own_cell_its_time_and_no_other(run, name, status, cause):
    bad, good = cell(run, name), cell(run, name, "torch")
    assert bad["status"] == status and cause in bad["detail"]
    assert (bad["median_ms"], bad["speedup"], bad["verdict"]) == (None, None, None)
    assert run.samples.filter(benchmark=name, backend="bad").is_empty()
    assert (good["status"], good["rounds"]) == ("ok", 4)


@pytest.mark.parametrize("name", ["prints", "honest"])
def test_printing_and_earlier_faults_do_no_harm(run, name):
    row = cell(run, name)
    assert row["status"] == "ok" and row["checked"]
    assert row["speedup_low"] <= row["speedup"] <= row["speedup_high"]


def test_a_failed_import_is_the_cause_in_each_of_its_cells(run):
    rows = run.results.filter(backend="unimportable", threads=1)
    assert set(rows["status"]) == {"error"}
    assert rows["detail"].str.contains("no_such_library").all()


def test_what_cannot_run_is_skipped_with_the_reason(run):
    for row, reason in [
        (cell(run, "too_large", "torch"), "of memory"),
        (cell(run, "honest", "torch", threads=4000), "4000 threads"),
        (cell(run, "honest", "triton"), "GPU" if not gpu(run) else "only on cuda"),
    ]:
        assert row["status"] == "skipped" and reason in row["detail"]


def gpu(run):
    return any(machine["gpu"] for machine in run.meta["machines"].values())


def test_summaries_can_be_recomputed_from_the_samples(run):
    row = cell(run, "honest")
    medians = run.samples.filter(benchmark="honest").group_by("backend").agg(pl.median("ms"))
    medians = dict(medians.iter_rows())
    assert row["median_ms"] == pytest.approx(medians["bad"])
    assert row["limit_ms"] == pytest.approx(medians["limit"])
    assert row["pct_of_limit"] == pytest.approx(100 * medians["limit"] / medians["bad"])
    assert row["bytes"] == 4 * (2 * 3 * (len(NAMES) + 1) + 3)


def test_no_worker_is_left(run):
    children = psutil.Process().children(recursive=True)
    assert not [child for child in children if "runners.worker" in child.cmdline()]
