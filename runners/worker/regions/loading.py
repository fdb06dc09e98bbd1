"""Imports what a config's `fn:` names."""

from collections.abc import Callable
from copy import deepcopy
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from runners.kernels.regions.errors import RegionError, summary
from runners.worker.backends.loading import load_backend


def load(spec: str, dtype: torch.dtype | None = None, device: str = "cpu") -> Callable[..., Any]:
    """The function or module named by `/absolute/file.py:name` or `module:name`.

    A module, or a module class that takes no arguments, is readied for inference on `device`,
    with its floating-point parameters in `dtype`.
    """
    source, _, name = spec.rpartition(":")
    shown = f"{Path(source).name}:{name}"
    # Every worker must draw the same parameters.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            importer = load_backend if Path(source).is_absolute() else import_module
            members = vars(importer(source))
            found = members.get(name)
            if isinstance(found, type) and issubclass(found, torch.nn.Module):
                found = found()
        except (Exception, SystemExit) as error:
            raise RegionError(f"{shown} cannot be imported ({summary(error)})") from error
    if name not in members:
        close = get_close_matches(name, members, n=1)
        advice = f"did you mean {close[0]}?" if close else "name a function or nn.Module in it"
        raise RegionError(f"{shown} does not exist; {advice}")
    if not callable(found):
        raise RegionError(f"{shown} is a {type(found).__name__}; name a function or an nn.Module")
    if isinstance(found, torch.nn.Module):
        floating = dtype if dtype is not None and dtype.is_floating_point else None
        # A copy, since the referee may hold one on each device.
        found = deepcopy(found).to(device=device, dtype=floating).eval().requires_grad_(False)
    function: Callable[..., Any] = found
    return function
