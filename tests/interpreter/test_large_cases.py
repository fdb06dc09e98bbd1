"""One real `check` of cases that are too large to interpret whole."""

from pathlib import Path

import pytest

from orchestrator.config import load_suite
from orchestrator.machine.gpu import find_gpu
from orchestrator.running.checking import check_suite

pytestmark = pytest.mark.skipif(find_gpu() is not None, reason="with a GPU, nothing is interpreted")

CONFIG = f"""
backends:
  - triton
  - {{name: mine, use: {Path(__file__).with_name("by_size.py")}}}
  - {{name: absent, use: triton, env: {{PYTHONPATH: FOLDER}}}}
cases:
  - {{name: columns, op: mul, dtypes: [f32], lhs: [512, 4096], rhs: [512, 4096]}}
  - {{name: rows, op: mul, dtypes: [f64], lhs: [2048, 2048], rhs: [2048, 2048]}}
  - {{name: unmasked, op: mul, dtypes: [i32], lhs: [100, 200], rhs: [100, 200]}}
  - {{name: described, op: mul, dtypes: [f16], lhs: [100, 1000], rhs: [100, 1000]}}
"""


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("large"), []
    (folder / "sitecustomize.py").write_text("import sys; sys.modules['triton'] = None")
    (folder / "suite.yaml").write_text(CONFIG.replace("FOLDER", str(folder)))
    check_suite(load_suite(folder / "suite.yaml"), lines.append)
    return lines


@pytest.mark.parametrize(
    ("name", "finding", "trial"),
    [
        ("columns", "`out[0, 1024]`", "out [16, 4096]"),
        ("rows", "`out[1024, 0]`", "out [2048, 16]"),
        ("unmasked", "stray load", "shrunk to lhs ["),
    ],
)
def test_a_bug_along_any_axis_is_found_and_its_trial_named(said, name, finding, trial):
    (line,) = (line for line in said if line.startswith("wrong: mine") and f", {name} " in line)
    assert finding in line and trial in line


def test_sound_kernels_pass_and_a_declined_trial_is_told(said):
    assert "triton on cuda: 4 ok" in said and "mine on cuda: 1 ok, 3 wrong" in said
    assert any("showed nothing: too few rows" in line and "[described" in line for line in said)


def test_without_triton_its_cells_are_skipped(said):
    assert "absent on cuda: 4 skipped" in said
    assert any("triton is not installed" in line for line in said)
