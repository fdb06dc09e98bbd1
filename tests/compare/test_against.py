"""The two commands on real workers. The times are scripted, by what each worker has imported."""

import json
from pathlib import Path

import pytest

from orchestrator import load
from orchestrator.measuring.side_by_side import Pairs

KERNELS = """import torch
import tuning

VERSIONS = {"ms": tuning.MS}

def mul(lhs, rhs, *, out):
    return torch.mul(lhs, lhs if tuning.ERROR and out.numel() == 9 else rhs, out=out)
"""
SUITE = """backends: [{name: mine, use: kernels.py}]
threads: [1]
cases:
  - {name: "<b>a|b", op: mul, lhs: [8], rhs: [8]}
  - {name: nine, op: mul, lhs: [9], rhs: [9]}
"""
SUBJECT = "Tune <script>it</script> | *fast* @all"


def tuning(ms, error=0):
    return {"tuning.py": f"MS, ERROR = {ms}, {error}\n"}


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    plain = Pairs.add

    def add(self, old, new):
        plain(self, old, new)
        before, after = (float(cell.worker.loaded.versions["ms"]) for cell in (old, new))
        self.old_ms, self.speedups = [before] * 7, [before / after] * 7

    monkeypatch.setattr(Pairs, "add", add)


def test_against_fails_on_a_slower_cell_and_on_a_wrong_one(project, orchestrate):
    head = project.commit(SUBJECT, {"kernels.py": KERNELS, "suite.yaml": SUITE} | tuning(2))
    project.write(tuning(2.5, error=1))
    before = project.contents()
    status, text = orchestrate(project.root / "suite.yaml", "--against", "HEAD", "-o", "run")
    assert status == 1 and "Failed: 1 cell no longer ok; 1 regression beyond 5% in 1 cell." in text
    assert project.contents() == before
    assert (load("run").meta["git_commit"], load("run").meta["git_dirty"]) == (head, True)
    table = Path("run/against.md").read_text()
    assert r"| \<b\>a\|b | f32 | CPU, 1 thread | mine | 2.00 | 2.50 | +25.0% |" in table
    assert r"\<script\>it\</script\> \| \*fast\* \@all" in table
    assert orchestrate("report", "run")[0] == 0
    page = Path("run/report.html").read_text()
    assert "Tune &lt;script&gt;it" in page and "<script>it" not in page and "<b>a|b" not in page


def test_a_new_backend_must_not_arrive_wrong(project, orchestrate):
    project.commit("Begin", {})
    project.write({"kernels.py": KERNELS, "suite.yaml": SUITE} | tuning(2, error=1))
    status, text = orchestrate(project.root / "suite.yaml", "--against", "HEAD", "-k", "nine")
    assert status == 1 and "mine is not compared" in text and "wrong" in text


def test_history_names_the_commit_and_measures_nothing_twice(project, orchestrate):
    project.commit("Begin", {"kernels.py": KERNELS, "suite.yaml": SUITE} | tuning(2))
    broken = project.commit("Break it", tuning("("))
    guilty = project.commit(SUBJECT, tuning(2.3))
    command = ("history", project.root / "suite.yaml", "HEAD~2..", "-k", "<b>*", "-o")
    status, text = orchestrate(*command, "first")
    assert status == 0 and f"{guilty[:9]} {SUBJECT} (or {broken[:9]}, not built)" in text
    assert "+15.0%" in text and "SyntaxError" in text and "Measured 2 of 3 commits" in text
    page = Path("first/report.html").read_text()
    assert "Tune &lt;script&gt;it" in page and "<script>it" not in page and "<svg" in page
    assert r"\<script\>" in Path("first/history.md").read_text()
    assert "timing" not in orchestrate(*command, "second")[1]
    first, second = (json.loads(Path(at, "history.json").read_text()) for at in ("first", "second"))
    assert first == second
