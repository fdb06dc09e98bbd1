"""The examples of docs/triton.md, and `orchestrate check` on versions of them with bugs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "triton.md").read_text()
LIBRARY, KERNEL = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
(CONFIG,) = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
(FINDING,) = re.findall(r"```text\n(.*?)\n```", MANUAL, re.DOTALL)

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, check runs on it")


def python(*arguments, **env):
    command, env = [sys.executable, *arguments], os.environ | env
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def check(directory, kernel, *options):
    (directory / "my_triton.py").write_text(kernel)
    (directory / "rows.yaml").write_text(CONFIG)
    done = python("-m", "orchestrator", "check", directory / "rows.yaml", *options, COLUMNS="400")
    return done.returncode, done.stdout + done.stderr


def test_the_library_example():
    done = python("-c", LIBRARY + "print(accumulate('cpu')[[7, 2], 0])", TRITON_INTERPRET="1")
    assert done.stdout == "tensor([4., 2.])\n", done.stderr


def test_check_passes_our_kernel_and_the_example(tmp_path):
    status, output = check(tmp_path, KERNEL)
    assert status == 0, output
    assert "triton on cuda: 1 ok" in output
    assert "mine on cuda: 1 ok" in output


@no_gpu
@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [
        ("columns, inside)", "columns)", FINDING),
        ("columns < width", "(columns < width) & (tl.arange(0, BLOCK) < 64)", "config 2 of 2"),
        ('restore_value=["table"],', "", "name what the kernel updates in `restore_value`"),
    ],
    ids=["missing_mask", "second_config", "unrestored"],
)
def test_check_fails_the_example_with_a_bug(tmp_path, right, wrong, finding):
    status, output = check(tmp_path, KERNEL.replace(right, wrong), "--backends", "mine")
    assert status == 1
    assert finding in output
