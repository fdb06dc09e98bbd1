"""A config as a Python mapping."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import orchestrator
from orchestrator.config import ConfigError, load_suite

LAYERS = """
import torch
def double(x): return x * 2
class Gate(torch.nn.Module):
    def forward(self, x): return x * x
gate = Gate()
def mul(lhs, rhs, *, out): return torch.add(lhs, rhs, out=out)
"""


@pytest.fixture
def layers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_layers.py").write_text(LAYERS)
    spec = importlib.util.spec_from_file_location("my_layers", "my_layers.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "my_layers", module)
    spec.loader.exec_module(module)
    return module


def region(fn):
    return {"cases": [{"name": "a", "op": "region", "fn": fn, "args": [(4, 4)]}]}


def test_pythons_own_values_mean_what_their_text_would():
    case = {"name": "no", "op": "mul", "lhs": torch.Size([2, 3]), "rhs": [np.int64(3)]}
    suite = load_suite({"dtypes": [torch.float64], "threads": range(1, 3), "cases": [case]})
    (found,) = suite.cases
    assert (suite.name, suite.threads) == ("config", (1, 2))
    assert (found.name, found.dtype, found.shape) == ("no", "f64", "lhs=2x3;rhs=3")


@pytest.mark.parametrize("name", ["double", "Gate", "gate"])
def test_a_function_goes_by_its_module_if_that_imports_and_else_by_its_file(
    layers, name, monkeypatch
):
    def found():
        return load_suite(region(getattr(layers, name))).cases[0].arguments["fn"]

    assert found() == f"{Path('my_layers.py').resolve()}:{name}"
    monkeypatch.syspath_prepend(Path.cwd())
    assert found() == f"my_layers:{name}"


def test_what_cannot_reach_a_worker_is_refused_with_its_place(layers):
    notebook = {"__name__": "__main__"}
    exec("def typed(x): return x", notebook)
    for config, says in [
        (region(lambda x: x), r"<config>: cases\[0\].fn: a worker cannot import .*<lambda>"),
        (region(notebook["typed"]), "cannot import typed; define it at the top level"),
        (region(layers.Gate()), "this Gate exists only here; give a module's class with `init`"),
        ({"cases": [{"lhs": torch.ones(2)}]}, r"cases\[0\].lhs: a Tensor cannot reach a worker"),
        ({"backends": [{"name": "a", "use": layers.mul}]}, "a backend is a module"),
        ({"thread": 1, **region(torch.neg)}, "^<config>: thread: unknown key"),
    ]:
        with pytest.raises(ConfigError, match=says):
            load_suite(config)


def test_check_returns_a_run_with_no_times(layers):
    config = region(layers.double) | {"backends": ["torch", layers], "threads": 1}
    run = orchestrator.check(config)
    assert run.results.select("backend", "status").rows() == [
        ("torch", "ok"),
        ("my_layers", "wrong"),
    ]
    assert run.results["median_ms"].is_null().all() and run.samples.is_empty()
    assert run.directory is None and not Path("reports").exists()


def test_effective_bytes_takes_keywords():
    x, out = torch.ones(10), torch.zeros(10)
    assert orchestrator.effective_bytes(lambda a, *, fn: a * fn, x, fn=x.clone()) == 120
    assert orchestrator.effective_bytes(torch.mul, x, other=2, out=out) == 80
    assert not out.any()
