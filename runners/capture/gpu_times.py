"""Times calls on a GPU. They return before their work is done, so that takes the profiler."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from torch.autograd import profiler

from runners.capture.events import nest

_RANGE = "stridebench call "
_STARTS = ("_prepare_profiler", "_enable_profiler")
"""Every profiler of PyTorch's begins with one of these."""


def marked(number: int) -> profiler.record_function:
    return profiler.record_function(f"{_RANGE}{number}")


@contextmanager
def kernel_times(times: dict[int, list[float]]) -> Iterator[None]:
    """At its end, adds the time of each `marked` call's kernels to `times`, under its number.

    Two profilers at once crash the process. So if the program starts one, this one gives up.
    """
    given_up = False

    def give_way(start: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal given_up
        given_up = True
        running.close()
        return start(*args, **kwargs)

    with ExitStack() as running:
        profile = running.enter_context(profiler.profile(use_device="cuda", use_kineto=True))
        for name in _STARTS:
            replacement = partial(give_way, getattr(profiler, name))
            running.enter_context(patch.object(profiler, name, replacement))
        yield
    if given_up:
        return
    with TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        trace = json.loads(Path(folder, "trace.json").read_bytes(), strict=False)
    for root in nest(trace["traceEvents"]):
        for event in root.walk():
            if event.name.startswith(_RANGE):
                times[int(event.name.removeprefix(_RANGE))].append(event.kernel_time)
