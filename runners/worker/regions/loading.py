"""Imports what a config's `fn:` names."""

from collections.abc import Callable
from copy import deepcopy
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from runners.kernels.regions.errors import RegionError, summary
from runners.kernels.tensors import torch_dtype
from runners.worker.arena import arguments_with, operands
from runners.worker.backends.loading import load_backend
from runners.worker.case import Case


def function_of(case: Case, device: str) -> Callable[..., Any]:
    arguments: dict[str, Any] = case.arguments
    return load(arguments["fn"], torch_dtype(case.dtype), device, arguments.get("init"))


def of_tensors(function: Callable[..., Any], case: Case) -> Callable[..., Any]:
    """A function of the case's tensors alone, in their order, which passes its other arguments."""
    names = [name for name, _ in operands(case)]

    def closed(*tensors: torch.Tensor) -> Any:
        arguments = arguments_with(case, dict(zip(names, tensors, strict=True)).get)
        return function(*arguments["args"], **arguments.get("kwargs", {}))

    return closed


def load(
    spec: str,
    dtype: torch.dtype | None = None,
    device: str = "cpu",
    init: tuple[Any, ...] | dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """The function or module named by `/absolute/file.py:name` or `module:name`.

    A module class, or anything that has an `init`, is first called with that. A module is readied
    for inference on `device`, with its floating-point parameters in `dtype`.
    """
    source, _, name = spec.rpartition(":")
    shown = f"{Path(source).name}:{name}"
    # Every worker must draw the same parameters.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            importer = load_backend if Path(source).is_absolute() else import_module
            found: Any = importer(source)
            for part in name.split("."):
                members, found = dir(found), getattr(found, part, None)
        except (Exception, SystemExit) as error:
            raise RegionError(f"{shown} cannot be imported ({summary(error)})") from error
        if found is None:
            close = get_close_matches(part, members, n=1)
            advice = f"did you mean {close[0]}?" if close else "name a function or nn.Module in it"
            raise RegionError(f"{shown} does not exist; {advice}")
        if init is not None or (isinstance(found, type) and issubclass(found, torch.nn.Module)):
            try:
                found = found(**init) if isinstance(init, dict) else found(*init or ())
            except Exception as error:
                advice = "give its constructor's arguments as `init`"
                raise RegionError(f"{shown} cannot be made ({summary(error)}); {advice}") from error
    if not callable(found):
        raise RegionError(f"{shown} is a {type(found).__name__}; name a function or an nn.Module")
    if isinstance(found, torch.nn.Module):
        floating = dtype if dtype is not None and dtype.is_floating_point else None
        # A copy, since the referee may hold one on each device.
        found = deepcopy(found).to(device=device, dtype=floating).eval().requires_grad_(False)
    function: Callable[..., Any] = found
    return function
