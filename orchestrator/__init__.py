"""Checked, interleaved benchmarks of tensor kernels.

Each function imports what it needs when it is called, so that the command line starts quickly.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from _stridebench import claim

if TYPE_CHECKING:
    from orchestrator.results import Run

__all__ = ["effective_bytes", "load", "run"]

claim("runners")

Several = str | int | Iterable[str | int] | None


def run(
    config: str | Path,
    output: str | Path | None = None,
    *,
    threads: Several = None,
    dtypes: Several = None,
    backends: Several = None,
    devices: Several = None,
    keyword: str | None = None,
    runs: int | None = None,
    warmups: int | None = None,
    resume: bool = False,
) -> "Run":
    """Measures a config, writes its directory and returns the run, as `orchestrate` does."""
    from orchestrator.config import Overrides, load_suite
    from orchestrator.running import run_suite

    def text(value: Several) -> str | None:
        if value is None:
            return None
        return str(value) if isinstance(value, str | int) else ",".join(map(str, value))

    overrides = Overrides(
        text(threads), text(dtypes), text(backends), text(devices), keyword, runs, warmups
    )
    command = ["orchestrate", str(config)]
    for option, value in vars(overrides).items():
        if value is not None:
            command += [f"--{option}", str(value)]
    directory = None if output is None else Path(output)
    return run_suite(load_suite(config, overrides), command, directory, resume)


def load(directory: str | Path) -> "Run":
    """Opens a finished run."""
    from orchestrator import results

    return results.load(directory)


def effective_bytes(fn: Callable[..., Any], *args: Any) -> int:
    """The bytes that a perfect kernel for `fn(*args)` must move. The arguments are left as is."""
    from runners.worker import traffic

    return traffic.effective_bytes(fn, *args)
