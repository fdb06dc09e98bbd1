import re
from pathlib import Path

import torch

import orchestrator
from orchestrator.config import load_suite
from runners import rust_ops
from runners.kernels.tensors import torch_dtype
from runners.worker import regions

MANUAL = (Path(__file__).parents[2] / "docs" / "regions.md").read_text()
LAYERS, BYTES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
(CONFIG,) = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)

FAULTY_CASES = """
  - {name: missing, op: region, fn: "layers.py:nowhere", args: [[4]]}
  - {name: branching, op: region, fn: "layers.py:branching", args: [[4]]}
  - {name: foreign, op: region, fn: "torch:sin", args: [[4]]}
"""
BRANCHING = """
def branching(x):
    return x * 2 if x.sum() > 0 else x * 3
"""


def test_the_example_of_effective_bytes():
    exec(BYTES, {})


def test_the_example_runs_and_faulty_functions_cost_only_their_own_cells(tmp_path):
    (tmp_path / "layers.py").write_text(LAYERS + BRANCHING)
    (tmp_path / "suite.yaml").write_text(CONFIG + FAULTY_CASES)
    results = orchestrator.run(tmp_path / "suite.yaml", output=tmp_path / "run").results
    cells = {(row["benchmark"], row["backend"]): row for row in results.to_dicts()}
    assert {cell: row["status"] for cell, row in cells.items()} == {
        ("message_passing", "torch"): "ok",
        ("message_passing", "numpy"): "ok",
        ("missing", "torch"): "error",
        ("missing", "numpy"): "error",
        ("branching", "torch"): "ok",
        ("branching", "numpy"): "unsupported",
        ("foreign", "torch"): "ok",
        ("foreign", "numpy"): "unsupported",
    }
    assert "layers.py:nowhere does not exist" in cells["missing", "torch"]["detail"]
    assert "cannot be traced" in cells["branching", "numpy"]["detail"]
    assert "sin" in cells["foreign", "numpy"]["detail"]
    row = cells["message_passing", "numpy"]
    assert row["bytes"] <= row["naive_bytes"] < row["unfused_bytes"]
    assert row["temp_bytes"] == row["temp_bytes_no_reuse"] == 2 * 5000 * 128 * 4


def test_every_shipped_region_fuses_at_its_real_size():
    for case in load_suite("regions").cases:
        args = [on_meta(operand) for operand in case.arguments["args"]]
        assert regions.bind(regions.load(case.arguments["fn"]), args, rust_ops).plan.temp_bytes == 0


def on_meta(operand):
    layout = operand.layout
    dtype = torch_dtype(layout.dtype)
    return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device="meta")
