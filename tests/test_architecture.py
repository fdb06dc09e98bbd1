"""Which part may import which, and where the calls to Linux are."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CORE = ["__main__", "protocol", "arena", "linux", "timing.cpu"]


def sources(*folders):
    found = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return [path for path in found if "starters" not in path.parent.parts]


def imports(node):
    """Every module that is imported at run time, at the top or inside a function."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("runners/ops", r"torch|triton|orchestrator|runners\.(?!ops\b)"),
        ("runners/kernels", r"orchestrator|runners\.(?!(ops|kernels|_native)\b)"),
        ("runners/worker", r"orchestrator|polars|seaborn"),
        ("runners/capture", r"orchestrator|runners\.worker"),
        ("orchestrator", r"torch|triton|runners\.(kernels|_native|rust_ops|triton_ops)"),
    ],
)
def test_imports_run_one_way(folder, forbidden):
    found = [
        (path, name) for path in sources(folder) for name in imports(ast.parse(path.read_text()))
    ]
    assert found and [each for each in found if re.match(forbidden, each[1])] == []


def test_the_workers_core_runs_with_no_library_installed():
    code = "; ".join(f"import runners.worker.{name}" for name in CORE)
    subprocess.run([sys.executable, "-SE", "-c", code], cwd=ROOT, check=True)


def test_one_module_calls_linux():
    calls = re.compile(r"os\.sched_|memfd_create|prctl|personality|MAP_POPULATE|\"/proc/")
    found = [path for path in sources("orchestrator", "runners") if calls.search(path.read_text())]
    assert found == [ROOT / "runners/worker/linux.py"]
