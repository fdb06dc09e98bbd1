"""Runs the examples of docs/backends.md and docs/cli.md."""

import re
import shlex
from pathlib import Path

import orchestrator
from orchestrator.measuring.environment import thread_variables

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    (block,) = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return block


def run_commands(orchestrate, page):
    for line in example(page, "sh").splitlines():
        status, text = orchestrate(*shlex.split(line)[1:])
        assert status == 0, text


def test_the_worked_backend(orchestrate):
    Path("my_kernels.py").write_text(example("backends.md", "python"))
    Path("mine.yaml").write_text(example("backends.md", "yaml"))
    run_commands(orchestrate, "backends.md")
    mine = orchestrator.load("reports/mine").results.filter(backend="mine")
    assert mine.select("status", "detail").rows() == [
        ("ok", None),
        ("ok", None),
        ("unsupported", "only rows"),
    ]


def test_the_commands(orchestrate):
    run_commands(orchestrate, "cli.md")
    assert Path("merged/report.html").exists()


def test_the_python_api(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(example("cli.md", "python"), {})
    assert Path("api/report.html").exists()


def test_the_method_lists_every_thread_variable():
    page = (DOCS / "method.md").read_text()
    assert [name for name in thread_variables(1, {}) if f"`{name}`" not in page] == []
