"""Runs that end early, with real processes, and what `--resume` makes of them."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import orchestrator
from orchestrator.config import load_suite
from orchestrator.results import RunError
from orchestrator.running.identity import case_key, conditions
from orchestrator.running.journal import Journal

ROOT = Path(__file__).parents[2]

BACKEND = """
import pathlib, time
import torch
import neighbour

def mul(lhs, rhs, *, out):
    folder = pathlib.Path(__file__).parent
    (folder / f"called-{len(lhs)}").touch()
    while len(lhs) == 2 and (folder / "hold").exists():
        time.sleep(0.05)
    return torch.mul(lhs, rhs, out=out)
"""
CONFIG = """
name: resumed
backends: [{name: mine, use: mine.py}]
devices: [cpu]
threads: [1]
cases:
  - {name: first, op: mul, lhs: [1], rhs: [1]}
  - {name: second, op: mul, lhs: [2], rhs: [2]}
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"mine.py": BACKEND, "neighbour.py": "", "suite.yaml": CONFIG}.items():
        Path(name).write_text(text)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def workers_of(pid):
    return [p for p in psutil.Process(pid).children() if "runners.worker" in p.cmdline()]


def stop_in_second_case(number, meanwhile=lambda: None):
    Path("hold").touch()
    command = [sys.executable, "-m", "orchestrator", "suite.yaml"]
    with subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.DEVNULL,
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            until(lambda: Path("called-2").exists() or process.poll() is not None)
            workers = workers_of(process.pid)
            assert sum(worker.status() == psutil.STATUS_STOPPED for worker in workers) == 2
            meanwhile()
        finally:
            process.send_signal(number)
    until(lambda: all(map(gone, workers)))
    for marker in ("hold", "called-1", "called-2"):
        Path(marker).unlink()
    (directory,) = Path("reports").iterdir()
    return process.returncode, directory


def called():
    return sorted(path.name for path in Path().glob("called-*"))


def test_ctrl_c_reports_what_is_done_and_resume_goes_by_meaning(orchestrate):
    status, directory = stop_in_second_case(signal.SIGINT)
    partial = orchestrator.load(directory)
    assert status == 130 and (directory / "report.html").exists()
    assert partial.results["benchmark"].to_list() == ["first"] and not partial.meta["complete"]

    third = "  - {name: third, op: mul, lhs: [3], rhs: [3]}  # new\n"
    Path("suite.yaml").write_text(CONFIG.replace("first", "renamed") + third)
    assert orchestrate("suite.yaml", "--resume")[0] == 0
    whole = orchestrator.load(directory)
    assert called() == ["called-2", "called-3"] and whole.meta["complete"]
    assert whole.results["benchmark"].to_list() == ["renamed", "second", "third"]
    assert whole.results["median_ms"][0] == partial.results["median_ms"][0]


def test_kill_9_leaves_no_worker_and_a_changed_backend_is_not_mixed_in(orchestrate):
    def second_orchestrator():
        status, text = orchestrate("suite.yaml", "--resume")
        assert status == 2 and "another run is writing" in text

    _, directory = stop_in_second_case(signal.SIGKILL, second_orchestrator)
    suite = load_suite("suite.yaml")
    assert [case.name for case in Journal(directory, suite).missing()] == ["second"]

    Path("neighbour.py").write_text("TILE = 64\n")
    status, text = orchestrate("suite.yaml", "--resume")
    assert status == 2 and "backend mine changed" in text and called() == []


def test_a_full_disk_keeps_the_finished_cases(orchestrate, monkeypatch):
    def fsync(descriptor):
        if Path("called-2").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        status, text = orchestrate("suite.yaml", "--output", "run")
    assert status == 2 and "No space left" in text and "--resume" in text
    assert not workers_of(os.getpid()) and len(os.listdir("run/journal")) == 2

    Path("called-1").unlink()
    assert orchestrate("suite.yaml", "--output", "run", "--resume")[0] == 0
    assert called() == ["called-2"] and len(orchestrator.load("run").results) == 2


def test_another_machine_is_not_mixed_in():
    suite = load_suite("suite.yaml")
    journal = Journal("run", suite)
    monday, tuesday = ({"started": day, "git_commit": day} for day in ("monday", "tuesday"))
    journal.begin(conditions(suite, "laptop"), monday)
    journal.write(suite.cases[0], {})
    assert journal.begin(conditions(suite, "laptop"), tuesday) == monday
    with pytest.raises(RunError, match="the machine changed"):
        journal.begin(conditions(suite, "server"), tuesday)


@pytest.mark.parametrize("damage", [None, "", "{", "{}", "[]", '{"started": "", "conditions": 1}'])
def test_finished_cases_are_never_given_new_conditions(orchestrate, damage):
    suite = load_suite("suite.yaml")
    journal, path = Journal("run", suite), Path("run/journal/conditions.json")
    journal.begin(conditions(suite, "laptop"), {"started": "monday"})
    journal.write(suite.cases[0], {})
    path.unlink() if damage is None else path.write_text(damage)
    status, text = orchestrate("suite.yaml", "--output", "run", "--resume", "--runs", "3")
    assert status == 2 and "Restore it, or start again" in text and "Delete" not in text
    assert called() == [] and path.exists() == (damage is not None)


def test_a_case_key_follows_layouts_and_the_contents_of_index_files():
    import numpy as np

    def key(ids, input="[4, 4]", file="ids.npy"):
        np.save(file, ids)
        entry = f"{{name: n, op: take, input: {input}, index: {{file: {file}}}}}"
        Path("keys.yaml").write_text(f"cases: [{entry}]")
        return case_key(load_suite("keys.yaml").cases[0])

    assert key([1, 2]) == key([1, 2], file="moved.npy")
    assert key([1, 2]) != key([1, 3], file="other.npy")
    assert key([1, 2]) != key([1, 2], "{shape: [4, 4], permute: [1, 0]}")
