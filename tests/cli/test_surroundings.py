"""Real commands that are suspended, killed, unheard, or run among packages named like ours."""

import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import orchestrator
from tests.cli.test_resume import ROOT, gone, until

ENTRY = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["orchestrate"]
COMMAND = [sys.executable, "-Pc", "import {0}; {0}.{1}()".format(*ENTRY.split(":"))]
CONFIG = """
backends: [{backends}]
devices: [cpu]
threads: [1]
timeout: {timeout}
cases: [{{name: "n{{n}}", op: mul, params: {{n: {sizes}}}, lhs: [n], rhs: [n]}}]
"""

HELD = """
import pathlib, sys, time, torch

def mul(lhs, rhs, *, out):
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "slice":
        frame = frame.f_back
    while frame and pathlib.Path("hold").exists():
        pathlib.Path("held").touch()
        time.sleep(0.01)
    return torch.mul(lhs, rhs, out=out)
"""

PARENT = """
import os, pathlib, subprocess, time

def mul(lhs, rhs, *, out):
    script = f'''
        sleep 600 & echo $!
        sleep 600 & kill -STOP $!; echo $!
        (env -i setsid sleep 600 & echo $!)
    '''
    with open("pids", "w") as file:
        subprocess.run(["sh", "-c", script], stdout=file)
    os.rename("pids", f"pids-{len(lhs)}")
    os.abort() if len(lhs) == 1 else time.sleep(600)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def write(files=(), backends="{name: mine, use: mine.py}", timeout=120, sizes=(1,)):
    config = CONFIG.format(backends=backends, timeout=timeout, sizes=list(sizes))
    for name, text in {"suite.yaml": config, **dict(files)}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_a_suspension_counts_neither_towards_the_timeout_nor_as_a_sample():
    write({"mine.py": HELD, "hold": ""}, timeout=3)
    with subprocess.Popen([*COMMAND, "suite.yaml", "--runs", "3", "-o", "run"]) as process:
        until(lambda: Path("held").exists() or process.poll() is not None)
        process.send_signal(signal.SIGSTOP)
        time.sleep(3.5)
        Path("hold").unlink()
        process.send_signal(signal.SIGCONT)
    assert process.returncode == 0
    assert orchestrator.load("run").samples["ms"].max() < 3500


def test_a_backends_descendants_end_with_its_worker_and_with_the_command():
    def descendants(size):
        until(Path(f"pids-{size}").exists)
        pids = list(map(int, Path(f"pids-{size}").read_text().split()))
        assert len(pids) == 3
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                yield psutil.Process(pid)

    write({"mine.py": PARENT}, sizes=(1, 2))
    with subprocess.Popen([*COMMAND, "check", "suite.yaml"]) as process:
        try:
            crashed, living = list(descendants(1)), list(descendants(2))
            before = list(map(gone, crashed)), list(map(gone, living))
        finally:
            process.kill()
    try:
        assert all(before[0]) and before[1] == [False] * 3
        until(lambda: all(map(gone, living)))
    finally:
        for each in crashed + living:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def test_a_command_needs_no_input_and_no_reader():
    write(backends="torch")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        for arguments, status in [
            ("suite.yaml --runs 3 -o run <&-", 0),
            ("plan smoke <&- >&- 2>&-", 0),
            ("plan smoke", 0),
            ("smoek", 2),
        ]:
            command = ["sh", "-c", f'exec "$@" {arguments}', "sh", *COMMAND]
            assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == status
    assert orchestrator.load("run").results["status"].to_list() == ["ok"]


def test_packages_named_like_ours_belong_to_the_backends(monkeypatch):
    files = {
        "own/orchestrator/__init__.py": "ONE = 1",
        "own/runners/__init__.py": "from runners.ops import ONE",
        "own/runners/ops.py": "from orchestrator import ONE",
        "own/runners/kernels.py": (
            "import runners\nfrom runners import rust_ops\n"
            "def mul(lhs, rhs, *, out): rust_ops.mul(lhs * runners.ONE, rhs, out=out)"
        ),
        "bare/runners/worker.py": "from torch import mul",
        "mine.py": "from runners.worker import mul",
    }
    write(
        files,
        "rust, {name: module, use: runners.kernels},"
        " {name: file, use: mine.py, env: {PYTHONPATH: bare}},"
        " {name: build, use: rust, env: {PYTHONPATH: build}}",
    )
    shutil.copytree(ROOT / "runners", "build/runners")
    with open("build/runners/rust_ops.py", "a") as file:
        file.write("def mul(*_, **__): raise NotImplementedError(KERNELS.__module__)")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["own", str(ROOT)]))
    done = subprocess.run([*COMMAND, "check", "suite.yaml"], capture_output=True, text=True)
    for name in ("rust", "module", "file"):
        assert f"{name} on cpu: 1 ok" in done.stdout, done.stdout + done.stderr
    assert "unsupported: build on cpu: stridebench_other_runners.kernels" in done.stdout


def test_a_namesake_in_the_current_folder_is_passed_over_unless_it_was_imported():
    write({"runners.py": ""})
    command = [sys.executable, "-m", "orchestrator", "plan", "smoke"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    command = [sys.executable, "-c", "import runners, orchestrator"]
    assert b"or rename that package" in subprocess.run(command, capture_output=True).stderr
