"""Chooses the directory that a run goes to, and keeps existing runs from being overwritten."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from orchestrator.results import RunError
from orchestrator.running.journal import FOLDER

REPORTS = Path("reports")

_RUN_FILES = (
    FOLDER,
    "run.json",
    "results.parquet",
    "results.csv",
    "samples.parquet",
    "history.json",
)


def holds_run(directory: Path) -> bool:
    return any((directory / name).exists() for name in _RUN_FILES)


def refuse_overwrite(directory: Path, advice: str = "Choose another --output.") -> None:
    if holds_run(directory):
        raise RunError(f"{directory} already holds a run. {advice}")


def new_directory(name: str) -> Path:
    """Creates `reports/NAME-DATE-TIME`, with a number after it if another run got there first."""
    stem = f"{_slug(name)}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        directory = REPORTS / (stem if attempt == 1 else f"{stem}-{attempt}")
        if not directory.exists():
            break
    _create(directory)
    return directory


def run_directory(name: str, output: Path | None, resume: bool) -> Path:
    if output is None:
        return _latest(name) if resume else new_directory(name)
    if not resume:
        refuse_overwrite(output, "Add --resume to finish it, or choose another --output.")
    elif not (output / FOLDER).is_dir():
        refuse_overwrite(output, "It has no journal to resume from; choose another --output.")
    _create(output)
    return output


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keeps a second orchestrator out. The kernel lets go of the lock however this one ends."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RunError(f"another run is writing to {directory}. Wait for it to end.") from None
        except OSError:
            pass  # some cluster file systems have no locks, and the journal is safe without one
        yield
    finally:
        os.close(descriptor)


def _latest(name: str) -> Path:
    pattern = re.compile(re.escape(_slug(name)) + r"-\d{8}-\d{6}(-\d+)?")
    runs = [at.parent for at in REPORTS.glob(f"*/{FOLDER}") if pattern.fullmatch(at.parent.name)]
    if not runs:
        raise RunError(f"{REPORTS}/ has no run of {name} to resume. Name one with --output.")
    return max(runs)


def _create(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot create {directory}: {error.strerror}. Choose another --output."
        raise RunError(message) from error


def _slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:80] or "run"
