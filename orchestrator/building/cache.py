"""Where builds are kept, outside the user's folders."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.results import RunError


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home.resolve() / "stridebench"


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Makes the folder, and waits until no other run is building in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        advice = "Set XDG_CACHE_HOME to a folder of yours."
        raise RunError(f"cannot write to {folder}: {error.strerror}. {advice}") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
