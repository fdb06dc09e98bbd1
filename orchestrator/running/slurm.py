"""Measures a suite on a Slurm cluster.

Cases are the unit of sharding, so all backends of a case still meet on one node. Each job writes
to the run's journal, which is the only way that results come back.
"""

import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import psutil
from pydantic import AfterValidator
from rich.console import Console

from orchestrator.config.fields import Positive, Text
from orchestrator.config.problems import COMMAND_LINE, ConfigError, Problems
from orchestrator.config.suite import Suite
from orchestrator.config.validation import Spec, validate
from orchestrator.planning import rough_seconds
from orchestrator.running.cases import measure_cases
from orchestrator.running.journal import SLURM_LOGS, Journal
from runners.worker.case import Case

POLL_SECONDS = (0.5, 30)
"""The first and the longest pause between two questions to the scheduler, which others share."""

NFS_SECONDS = 65
"""NFS may show a folder as it was for `acdirmax`, which is a minute by default."""

OVERRULING = (
    r"SQUEUE_\w+|SCANCEL_\w+|SBATCH_(JOB_NAME|ARRAY_INX|EXCLUSIVE|OVERSUBSCRIBE|MEM_PER_\w+"
    r"|OUTPUT|ERROR|OPEN_MODE|EXPORT|GET_USER_ENV|SIGNAL|WAIT|IGNORE_PBS)"
)
"""Variables that would hide jobs from squeue and scancel, or beat what every job's script asks."""

VARIABLES = {"time": "TIMELIMIT", "gpus": r"GRES|GPUS\w*"}
"""What follows `SBATCH_` in the variables that beat a key, where it is not the key's name."""

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _slurm_time(text: str) -> str:
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        raise ValueError(f"expected minutes, or [days-]hours:minutes:seconds, not {text!r}")
    return text


class Request(Spec):
    """What `--slurm` asks of the cluster."""

    jobs: Positive = 4
    time: Annotated[Text, AfterValidator(_slurm_time)] = "60"
    gpus: Text | None = None
    partition: Text | None = None
    account: Text | None = None
    qos: Text | None = None
    constraint: Text | None = None


def parse(spec: str) -> Request:
    """Reads `partition=cpu,jobs=8`. Raises `ConfigError`, also if this host cannot submit."""
    problems, location = Problems(), COMMAND_LINE.at("slurm")
    # A value may have commas of its own, as in `partition=short,long`.
    pairs = [item.partition("=") for item in re.split(r",(?=\s*\w+=)", spec) if item.strip()]
    data = {key.strip(): value.strip() for key, _, value in pairs}
    if len(data) < len(pairs) or not all(data.values()):
        raise ConfigError("--slurm: expected key=value for each key once, as in time=30,jobs=4")
    if (request := validate(Request, data, location, problems)) is None:
        raise problems.error()
    if find_spec("submitit") is None:
        raise ConfigError("--slurm: needs submitit; install it with `pip install submitit`")
    if shutil.which("sbatch") is None:
        raise ConfigError("--slurm: sbatch is not on the PATH; run this on a cluster's login node")
    return request


def shards(cases: Sequence[Case], jobs: int) -> list[list[Case]]:
    """At most `jobs` shares of about equal cost: the longest case goes to the lightest share."""
    shares: list[list[Case]] = [[] for _ in range(min(jobs, len(cases)))]
    loads = [0.0] * len(shares)
    for case in sorted(cases, key=rough_seconds, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(case)
        loads[lightest] += rough_seconds(case)
    return shares


def measure(suite: Suite, cases: Sequence[Case], directory: Path, spec: str) -> None:
    """Returns when no job is left. The cases of a lost job stay missing from the journal."""
    request = parse(spec)
    with _environment_for(request):
        _measure(suite, cases, directory.resolve(), request)


@contextmanager
def _environment_for(request: Request) -> Iterator[None]:
    """Variables beat a script's #SBATCH lines. Those that only fill in for a key are kept."""
    given = (f"SBATCH_({VARIABLES.get(key, key.upper())})" for key in request.model_fields_set)
    overruling, before = re.compile("|".join([OVERRULING, *given])), dict(os.environ)
    for name in filter(overruling.fullmatch, before):
        del os.environ[name]
    if clusters := before.get("SBATCH_CLUSTERS"):  # so that squeue and scancel look there too
        os.environ["SLURM_CLUSTERS"] = clusters
    try:
        yield
    finally:
        os.environ.pop("SLURM_CLUSTERS", None)
        os.environ.update(before)


def _measure(suite: Suite, cases: Sequence[Case], directory: Path, request: Request) -> None:
    # One name for all of a run's jobs finds them without their ids: those of a submission that
    # Ctrl-C cut short, or of an earlier command that was killed.
    name = f"stridebench-{hashlib.sha256(bytes(directory)).hexdigest()[:10]}"
    journal, logs = Journal(directory, suite), directory / SLURM_LOGS
    try:
        queued = _queued(name)
    except subprocess.CalledProcessError as error:
        raise ConfigError(f"--slurm: cannot reach the scheduler: {error.stderr.strip()}") from None
    try:
        if queued:
            console.print(f"Waiting for this run's earlier jobs, named {name}.")
            _wait(name, journal, len(suite.cases))
        if logs.exists():
            cases = _lost(journal, directory)
        if cases:
            _submit(name, request, suite, shards(cases, request.jobs), directory, logs)
            console.print(f"Submitted the jobs, named {name}.")
            _wait(name, journal, len(suite.cases))
            cases = _lost(journal, directory)
    except KeyboardInterrupt:
        _cancel(name)
        raise
    if cases:
        console.print(f"Some jobs ended early; their logs are in {logs}.")
    else:
        shutil.rmtree(logs, ignore_errors=True)  # They name hosts and paths, and runs get shared.


def _submit(
    name: str, request: Request, suite: Suite, shares: list[list[Case]], directory: Path, logs: Path
) -> None:
    import submitit

    python = shlex.join([sys.executable, "-uc", "import _stridebench; _stridebench.job()"])
    executor = submitit.SlurmExecutor(logs, python=python)
    extra: dict[str, Any] = {"time": request.time}
    if request.gpus not in (None, "0"):
        extra["gres"] = f"gpu:{request.gpus}"
    executor.update_parameters(
        **request.model_dump(exclude={"jobs", "time", "gpus"}),
        additional_parameters=extra,
        job_name=name,
        exclusive=True,
        mem="0",  # All of the node's memory, which `exclusive` alone does not give.
        use_srun=False,  # srun would bind the task to one CPU of the node.
        stderr_to_stdout=True,
        wckey=None,
    )
    try:
        executor.submit_array([partial(_shard, suite, share, directory) for share in shares])
    except submitit.core.utils.FailedJobError as error:  # It has printed sbatch's message.
        raise ConfigError("--slurm: Slurm refused the jobs, for the reason above") from error


def _shard(suite: Suite, cases: list[Case], directory: Path) -> None:
    """Runs on the node."""
    # submitit ignores SIGTERM to leave time for a checkpoint, but the journal already is one.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    measure_cases(suite, cases, directory)


def _queued(name: str) -> list[str]:
    """The states of the jobs that have not ended. submitit would ask sacct, which needs the
    accounting database that not every cluster has."""
    # Without --all, the jobs in a hidden partition are left out.
    command = ["squeue", "--all", "--me", f"--name={name}", "--array", "--noheader", "--format=%T"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [line.strip() for line in lines if line.strip() and not line.startswith("CLUSTER:")]


def _lost(journal: Journal, directory: Path) -> list[Case]:
    """The cases that the jobs, which have ended, did not measure."""
    if journal.missing() and _on_nfs(directory):
        console.print(f"Cases are missing; giving NFS up to {NFS_SECONDS} seconds to show them.")
        for _ in range(NFS_SECONDS):
            time.sleep(1)
            if not journal.missing():
                break
    return journal.missing()


def _on_nfs(directory: Path) -> bool:
    above = [m for m in psutil.disk_partitions(all=True) if directory.is_relative_to(m.mountpoint)]
    mounts = sorted(above, key=lambda mount: len(mount.mountpoint))
    return bool(mounts) and mounts[-1].fstype.startswith("nfs")


def _wait(name: str, journal: Journal, total: int) -> None:
    (pause, longest), shown = POLL_SECONDS, ""
    while True:
        try:
            if not (states := _queued(name)):
                return
            done = total - len(journal.missing())
            jobs = ", ".join(f"{n} {state.lower()}" for state, n in Counter(states).items())
            status = f"{done} of {total} cases done; jobs: {jobs}"
        except subprocess.CalledProcessError as error:  # Jobs outlive a controller's restart.
            status = f"The scheduler does not answer; still waiting. {error.stderr.strip()}"
        if status != shown:
            console.print(shown := status)
        time.sleep(pause)
        pause = min(pause * 1.1, longest)


def _cancel(name: str) -> None:
    # In its own session, so that a second Ctrl-C does not reach it.
    command = ["scancel", f"--user={os.getuid()}", f"--name={name}"]
    if subprocess.run(command, start_new_session=True, check=False).returncode:
        console.print(f"The jobs could not be cancelled; run: scancel --name={name}")
    else:
        console.print("Cancelled the jobs.")
