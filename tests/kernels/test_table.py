"""What follows from an entry of the op table."""

import inspect
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from runners import rust_ops
from runners.ops import OPS

ROOT = Path(__file__).parents[2]

ENTRY = """
@entry("write", writes.slices, "slices", itemgetter("reduce"))
def index_reduce_(
    input: Input, dim: Dim, index: Index, source: Source, reduce: Reduce, *,
    include_self: Flag = True,
) -> "Tensor": ...
"""
SUITE = """
backends: [torch, rust]
threads: [1]
cases:
  - {name: written, op: index_reduce_, input: [9, 4], dim: 0, index: [30], source: [30, 4],
     reduce: mean, include_self: false}
  - {name: drawn, op: index_reduce_, reduce: amin, random: {count: 1, max_bytes: 9000}}
  - {name: traced, op: region, fn: "pool.py:pool", args: [[9, 4], {shape: [30], high: 9}, [30, 4]]}
"""


def test_a_new_op_is_one_entry_and_its_peers_spellings(tmp_path):
    for package in ("_stridebench", "orchestrator", "runners"):
        shutil.copytree(ROOT / package, tmp_path / package)
    for name, text in {
        "runners/ops/table.py": ENTRY,
        "runners/worker/backends/torch_eager.py": "index_reduce_ = Tensor.index_reduce_\n",
        "pool.py": "pool = lambda x, index, rows: x.index_reduce_(0, index, rows, 'amax')\n",
        "suite.yaml": SUITE,
    }.items():
        with open(tmp_path / name, "a") as file:
            file.write(text)
    code = "import orchestrator as o; print(o.run('suite.yaml', runs=1).results.write_json())"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    rows = json.loads(printed)
    assert [(row["status"], row["detail"]) for row in rows] == [("ok", None)] * 6
    assert rows[0]["bytes"] > 30 * (4 * 4 + 8)


def test_the_functions_take_their_arguments_as_python_would():
    x, index = torch.arange(4.0), torch.tensor([3, 0])
    assert rust_ops.gather(index=index, dim=0, input=x).tolist() == [3, 0]
    assert list(inspect.signature(rust_ops.mul).parameters) == ["lhs", "rhs", "out"]
    for given, named in [((x,), {}), ((x, x, x), {}), ((x, x), {"lhs": x}), ((x, x), {"to": x})]:
        with pytest.raises(TypeError, match=r"^mul\(\) "):
            rust_ops.mul(*given, **named)


def test_every_function_can_be_pickled():
    functions = [getattr(rust_ops, name) for name in OPS]
    assert pickle.loads(pickle.dumps(functions)) == functions
