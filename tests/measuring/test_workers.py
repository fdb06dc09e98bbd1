"""What a backend finds when it runs, and the kinds of case that need more than a plain call."""

import json
import os

import pytest

import orchestrator
from orchestrator.machine import Machine

SPY = """
import json, os, pathlib
import psutil, torch

AT_IMPORT = dict(os.environ), sorted(os.sched_getaffinity(0))
told = []
set_num_threads = told.append

def mul(lhs, rhs, *, out):
    notes = pathlib.Path(__file__).with_name(f"seen-{told[0]}.json")
    if not notes.exists():
        siblings = psutil.Process().parent().children()
        others = [p for p in siblings if p.pid != os.getpid() and "runners.worker" in p.cmdline()]
        pages = [m.path for m in psutil.Process().memory_maps() if "operands" in m.path]
        seen = [*AT_IMPORT, torch.get_num_threads(), [p.status() for p in others], pages]
        notes.write_text(json.dumps(seen))
    return torch.mul(lhs, rhs, out=out)
"""

REGIONS = """
def scaled_rows(table, index, weights):
    return table.index_select(0, index) * weights

def waves(x):
    return x.sin()
"""


def measure(folder, config, **options):
    (folder / "suite.yaml").write_text(config)
    return orchestrator.run(folder / "suite.yaml", folder / "run", runs=3, **options)


def test_workers_are_pinned_set_up_and_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    monkeypatch.setenv("SECRET_TOKEN", "hunter2")
    (tmp_path / "spy.py").write_text(SPY)
    config = """
    backends: [{name: spy, use: spy.py, env: {FLAVOUR: mint}}]
    devices: [cpu]
    cache: cold
    cases: [{name: square, op: mul, lhs: [600, 600], rhs: [600]}]
    """
    topology = Machine.here().topology
    threads = min(topology.usable, 2)
    run = measure(tmp_path, config, threads=threads)

    seen = json.loads((tmp_path / f"seen-{threads}.json").read_text())
    variables, cpus, torch_threads, others, pages = seen
    assert variables["OMP_NUM_THREADS"] == variables["RAYON_NUM_THREADS"] == str(threads)
    assert variables["FLAVOUR"] == "mint" and "OMP_PROC_BIND" not in variables
    assert cpus == sorted(topology.pick(threads)) and torch_threads == threads
    assert others == ["stopped", "stopped"] and len(pages) == 1

    worker = next(worker for worker in run.meta["workers"] if worker["backend"] == "spy")
    assert (worker["cpus"], worker["threads_used"]) == (cpus, threads)
    assert run.results.select("status", "cache").rows() == [("ok", "cold")]
    assert set(run.samples["calls"]) == {1}
    published = (tmp_path / "run/run.json").read_text()
    assert not any(text in published for text in ("hunter2", os.fspath(tmp_path / "spy.py")))


def test_regions_and_compiled_backends(tmp_path):
    (tmp_path / "fns.py").write_text(REGIONS)
    config = """
    backends: [torch, numpy, torch-compile]
    devices: [cpu]
    threads: [1]
    timeout: 300
    dtypes: [f64]
    cases:
      - name: scaled_rows
        op: region
        fn: fns.py:scaled_rows
        args: [[1000, 64], {shape: [100], pattern: unique, high: 1000}, [100, 1]]
      - {name: missing, op: region, fn: fns.py:wavse, args: [[8]]}
      - {name: waves, op: region, fn: fns.py:waves, args: [[8]]}
      - {name: strided_out, op: mul, lhs: [8, 1], rhs: [9], out: {strides: [1, 10]}}
    """
    results = measure(tmp_path, config).results

    def column(name, benchmark):
        return results.filter(benchmark=benchmark)[name].to_list()

    assert column("status", "scaled_rows") == column("status", "strided_out") == ["ok"] * 3
    assert column("bytes", "scaled_rows") == [104_000] * 3
    assert column("status", "waves") == ["ok", "unsupported", "ok"]
    assert column("status", "missing") == ["error"] * 3
    assert "did you mean waves?" in column("detail", "missing")[0]
    assert [ms is not None for ms in column("compile_ms", "strided_out")] == [False, False, True]
    assert column("temp_bytes", "scaled_rows")[0] == pytest.approx(51_200)
