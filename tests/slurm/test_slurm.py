"""`--slurm`, against a real one-node Slurm."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from orchestrator.config import ConfigError, load_suite
from orchestrator.planning import rough_seconds
from orchestrator.results import load
from orchestrator.running import slurm
from orchestrator.running.journal import Journal

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/clusters.md").read_text()
START, RESUME = (shlex.split(line) for line in re.findall(r"^orchestrate (.*)", MANUAL, re.M))
RUN = Path("runs/smoke")

CONFIG = """
backends: [{name: mine, use: mine.py}]
threads: [max]
cases:
  - {name: "n{n}", op: mul, params: {n: [4, 5, 6, 7]}, lhs: [n], rhs: [n]}
"""

MEDDLING = {
    "SBATCH_TIMELIMIT": "5",
    "SBATCH_PARTITION": "absent",
    "SBATCH_JOB_NAME": "mine",
    "SBATCH_OUTPUT": "/dev/null",
    "SQUEUE_PARTITION": "absent",
}

BACKEND = """
import os, pathlib, time, torch

here = pathlib.Path(__file__).parent

def mul(lhs, rhs, *, out=None):
    (here / f"n{len(lhs)}.{os.environ['SLURM_JOB_ID']}").touch()
    while len(lhs) == 7 and (here / "hold").exists():
        time.sleep(0.1)
    return torch.mul(lhs, rhs, out=out)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, missing_tool):
    script, state = ROOT / "scripts/local-slurm.sh", tmp_path_factory.mktemp("slurm")
    started = subprocess.run([script, "start", state], capture_output=True, text=True)
    if started.returncode:
        missing_tool(started.stderr.strip())
    yield state / "slurm.conf"
    subprocess.run([script, "stop", state], check=True)


@pytest.fixture
def orchestrate(cluster, tmp_path, monkeypatch):
    """Starts the command in a folder where the manual's `smoke` is a config of four tiny cases."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_CONF", str(cluster))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("smoke").write_text(CONFIG)
    Path("mine.py").write_text(BACKEND)
    processes = []

    def start(arguments):
        command = [sys.executable, "-m", "orchestrator", *arguments, "--runs", "3"]
        with open("output", "w") as output:
            processes.append(subprocess.Popen(command, stdout=output, stderr=output))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
    subprocess.run(["scancel", "--partition=local"], check=True)


def until(condition, process=None):
    """Waits for `condition`, but not past the end of the `process` that should bring it about."""
    for _ in range(1200):
        if found := condition():
            return found
        if process and process.poll() is not None:
            break
        time.sleep(0.1)
    pytest.fail(f"gave up waiting; the command said:\n{output()}")


def output():
    return Path("output").read_text()


def jobs_that_ran(case):
    return {path.suffix[1:] for path in Path().glob(f"{case}.*")}


def queue():
    return subprocess.check_output(["squeue", "--noheader", "--format=%i"], text=True).split()


def test_shards_merge_and_resume_runs_only_a_lost_one(orchestrate, monkeypatch):
    for name, value in MEDDLING.items():
        monkeypatch.setenv(name, value)
    Path("hold").touch()
    process = orchestrate(START)
    (job,) = until(lambda: jobs_that_ran("n7"), process)
    shown = subprocess.check_output(["scontrol", "show", "job", job], text=True)
    assert "TimeLimit=00:30:00" in shown and "JobName=stridebench-" in shown
    assert re.search("OverSubscribe=(NO|EXCLUSIVE)", shown)
    subprocess.run(["scancel", job], check=True)
    assert process.wait(120) == 1, output()
    assert "--resume" in output()
    assert list((RUN / "slurm").glob("*.out"))
    first = load(RUN).results
    assert {"n4", "n5", "n6"} >= set(first["benchmark"]) != set()

    Path("hold").unlink()
    assert orchestrate(RESUME).wait(120) == 0, output()
    run = load(RUN)
    assert run.results["benchmark", "status"].rows() == [(f"n{n}", "ok") for n in (4, 5, 6, 7)]
    assert all(len(jobs_that_ran(case)) == 1 for case in first["benchmark"])
    assert set(run.results["machine"]) == set(run.meta["machines"])
    assert run.meta["complete"]
    assert not (RUN / "slurm").exists()


def test_ctrl_c_cancels_the_jobs(orchestrate):
    Path("hold").touch()
    process = orchestrate(START)
    until(lambda: jobs_that_ran("n7"), process)
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130, output()
    until(lambda: not queue())
    assert (RUN / "report.html").exists()
    assert not load(RUN).meta["complete"]


def test_resume_collects_the_jobs_of_a_killed_command(orchestrate):
    Path("hold").touch()
    arguments = ["smoke", "--output", str(RUN), "--slurm", "jobs=1"]
    process = orchestrate(arguments)
    job = until(lambda: jobs_that_ran("n7"), process)
    process.kill()
    process.wait()
    process = orchestrate([*arguments, "--resume"])
    until(lambda: "earlier jobs" in output(), process)
    Path("hold").unlink()
    assert process.wait(120) == 0, output()
    assert set.union(*map(jobs_that_ran, ["n4", "n5", "n6", "n7"])) == job


def test_jobs_are_sought_in_hidden_partitions_and_site_defaults_are_kept(tmp_path, monkeypatch):
    """A stand-in, since the local cluster hides nothing from the user who runs it."""
    squeue = tmp_path / "squeue"
    squeue.write_text(
        '#!/bin/sh\ncase " $* " in *" --all "*) echo "$SBATCH_ACCOUNT$SBATCH_QOS"; esac'
    )
    squeue.chmod(0o755)
    for name, value in {"PATH": tmp_path, "SBATCH_ACCOUNT": "kept", "SBATCH_QOS": "low"}.items():
        monkeypatch.setenv(name, str(value))
    with slurm._environment_for(slurm.Request(qos="high")):
        assert slurm._queued("name") == ["kept"]
    assert os.environ["SBATCH_QOS"] == "low"


@pytest.mark.parametrize(("kind", "lost"), [("nfs4", 0), ("ext4", 1)])
def test_a_case_that_nfs_shows_late_is_not_lost(tmp_path, monkeypatch, kind, lost):
    suite = load_suite("smoke")
    journal, pauses = Journal(tmp_path, suite), []
    for case in suite.cases[1:]:
        journal.write(case, {})

    def sleep(seconds):
        pauses.append(seconds)
        if sum(pauses) >= 60:
            journal.write(suite.cases[0], {})

    mounts = [Mock(mountpoint="/", fstype="nfs"), Mock(mountpoint=str(tmp_path), fstype=kind)]
    monkeypatch.setattr(slurm.psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(slurm.time, "sleep", sleep)
    assert len(slurm._lost(journal, tmp_path)) == lost


def test_a_refusal_by_slurm_is_a_usage_error(orchestrate):
    assert orchestrate(["smoke", "--slurm", "partition=absent"]).wait(120) == 2
    assert "Slurm refused the jobs" in output()
    assert "invalid partition" in output()


def test_shards_hold_each_case_once_and_are_balanced():
    cases = load_suite("full").cases
    shares = slurm.shards(cases, 4)
    held = [(case.name, case.dtype) for share in shares for case in share]
    assert sorted(held) == sorted((case.name, case.dtype) for case in cases)
    costs = [sum(map(rough_seconds, share)) for share in shares]
    assert max(costs) < 1.1 * min(costs)
    assert len(slurm.shards(cases[:2], 4)) == 2


def test_a_spec(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="sbatch is not on the PATH"):
        slurm.parse("jobs=2")
    (tmp_path / "sbatch").touch(mode=0o755)
    request = slurm.parse("partition=short,long, time=1-02:00:00,gpus=h100:1")
    assert (request.partition, request.time, request.gpus) == ("short,long", "1-02:00:00", "h100:1")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("partiton=a", "--slurm partiton: unknown key 'partiton'; did you mean 'partition'?"),
        ("jobs=0", "--slurm jobs: must be greater than or equal to 1"),
        ("time=2h", "--slurm time: expected minutes"),
        ("gpu", "expected key=value"),
        ("jobs=1,jobs=2", "each key once"),
    ],
)
def test_bad_specs(spec, expected):
    with pytest.raises(ConfigError, match=re.escape(expected)):
        slurm.parse(spec)
