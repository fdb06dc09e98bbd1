"""Checked, interleaved benchmarks of tensor kernels.

Each function imports what it needs when it is called, so that the command line starts quickly.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from _stridebench import claim

if TYPE_CHECKING:
    from orchestrator.config.suite import Suite
    from orchestrator.results import Run

__all__ = ["capture", "check", "effective_bytes", "load", "run"]

claim("runners")

Config = str | Path | Mapping[str, Any]
"""A path, a shipped suite's name, or what a config's file would hold."""
Several = str | int | Iterable[str | int] | None
_T = TypeVar("_T")


def run(
    config: Config,
    output: str | Path | None = None,
    *,
    threads: Several = None,
    dtypes: Several = None,
    backends: Several = None,
    devices: Several = None,
    keyword: str | None = None,
    runs: int | None = None,
    warmups: int | None = None,
    baseline: str | None = None,
    resume: bool = False,
) -> "Run":
    """Measures a config, writes its directory and returns the run, as `orchestrate` does."""
    from orchestrator.running import run_suite

    options = {"threads": threads, "dtypes": dtypes, "backends": backends, "devices": devices}
    suite, words = _suite(
        config, **options, keyword=keyword, runs=runs, warmups=warmups, baseline=baseline
    )
    directory = None if output is None else Path(output)
    return run_suite(suite, ["orchestrate", *words], directory, resume)


def check(
    config: Config,
    *,
    threads: Several = None,
    dtypes: Several = None,
    backends: Several = None,
    devices: Several = None,
    keyword: str | None = None,
) -> "Run":
    """Checks every cell, as `orchestrate check` does. The run has no times and no directory."""
    from orchestrator.running.checking import checked_run

    options = {"threads": threads, "dtypes": dtypes, "backends": backends, "devices": devices}
    suite, words = _suite(config, **options, keyword=keyword)
    return checked_run(suite, ["orchestrate", "check", *words])


def capture(
    fn: Callable[..., _T], /, *args: Any, output: str | Path = "model.yaml", **kwargs: Any
) -> _T:
    """Calls `fn(*args, **kwargs)` once, writes a config of its calls, and returns its result."""
    from orchestrator.capturing import capture_call

    name = getattr(fn, "__name__", type(fn).__name__)
    result: _T
    result, lines = capture_call(partial(fn, *args, **kwargs), name, Path(output))
    print("\n".join(lines))
    return result


def load(directory: str | Path) -> "Run":
    """Opens a finished run."""
    from orchestrator import results

    return results.load(directory)


def effective_bytes(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> int:
    """The bytes that a perfect kernel for this call must move. The arguments are left as is."""
    from runners.worker import traffic

    return traffic.effective_bytes(lambda named, *given: fn(*given, **named), kwargs, *args)


def _suite(config: Config, **options: Any) -> tuple["Suite", list[str]]:
    """The config under these options, and the words that would ask for it on the command line."""
    from orchestrator.config import Overrides, load_suite

    given: dict[str, Any] = {
        name: str(value) if isinstance(value, str | int) else ",".join(map(str, value))
        for name, value in options.items()
        if value is not None
    }
    suite = load_suite(config, Overrides(**given))
    words = [word for name, value in given.items() for word in (f"--{name}", value)]
    return suite, [suite.source or "<config>", *words]
