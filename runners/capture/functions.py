"""A call that is none of the table's ops, as a region: a one-line function and its operands."""

import keyword
from collections.abc import Callable
from dataclasses import replace
from math import isfinite
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from runners.capture.findings import LeftOut, Spelling, View
from runners.capture.views import is_mask, view_of
from runners.kernels.calls import Operator
from runners.kernels.storage import storage_of, tensors_in, unexpanded
from runners.ops import OPS

MOST_TENSORS = 16
"""A case with more, such as an optimiser's step over every parameter, is no longer readable."""

TRIAL_BYTES = 1 << 30
"""A larger call is not tried: the machine that captures may be smaller than the one that runs."""

_INDICES = {"target"} | {
    name
    for op in OPS.values()
    for parameter in op.having("index", "indices")
    for name in op.aten_names(parameter)
}
_PLACEMENT = ("device", "layout", "pin_memory", "non_blocking")
"""The run decides these."""
_PROBABILITIES = ("binary_cross_entropy", "binary_cross_entropy_backward")
"""PyTorch refuses these an input or a target outside 0 to 1, and divides by zero at both ends."""


def as_region(operator: Operator) -> Spelling:
    """Raises `LeftOut`."""
    found: dict[Any, tuple[str, View]] = {}

    def parameter(name: str, position: int | None, tensor: Tensor) -> str:
        place = storage_of(tensor), tensor.storage_offset()
        key = (place, tensor.shape, tensor.stride(), tensor.dtype)
        if key not in found:
            called = "input" if name == "self" else name + "_" * keyword.iskeyword(name)
            called += "" if position is None else str(position)
            found[key] = called, _operand(operator, name, position or 0, tensor)
        return found[key][0]

    given, by_name = [], False
    for argument in operator.overload._schema.arguments:
        name = argument.name
        if name not in operator.arguments or (argument.kwarg_only and name in _PLACEMENT):
            by_name = True
            continue
        text = _source(operator.arguments[name], name, None, parameter)
        given.append(f"{name}={text}" if by_name or argument.kwarg_only else text)
    if len(found) > MOST_TENSORS:
        raise LeftOut(f"each takes over {MOST_TENSORS} tensors")
    names, views = zip(*found.values(), strict=True)
    return Spelling(
        "region", {"args": list(views)}, names, f"torch.ops.{operator.overload}({', '.join(given)})"
    )


def try_on_cpu(operator: Operator) -> None:
    """Results are checked against the CPU, which refuses some calls that a GPU takes."""
    if sum(tensor.nbytes for tensor in tensors_in(operator.arguments)) > TRIAL_BYTES:
        return

    def real(tensor: Tensor) -> Tensor:
        made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
        unexpanded(made).fill_(0 if made.dtype in (torch.int32, torch.int64) else 1)
        return made

    arguments = {k: v for k, v in operator.arguments.items() if k != "device"}
    try:
        operator.overload(**tree_map_only(Tensor, real, arguments))
    except (RuntimeError, IndexError):
        raise LeftOut("PyTorch refuses them on the CPU, where results are checked") from None


def _source(
    value: Any, name: str, position: int | None, parameter: Callable[[str, int | None, Tensor], str]
) -> str:
    """Python for an argument. Only values of these few types ever become code."""
    if isinstance(value, Tensor):
        return parameter(name, position, value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(_source(v, name, at, parameter) for at, v in enumerate(value))}]"
    if isinstance(value, float) and not isfinite(value):
        return f'float("{value}")'
    if isinstance(value, complex):
        return f'complex("{value}")'
    if value is None or type(value) in (bool, int, float, str, torch.dtype, torch.memory_format):
        return repr(value)
    raise LeftOut(f"they take a {type(value).__name__}, which a config cannot give")


def _operand(operator: Operator, name: str, position: int, tensor: Tensor) -> View:
    if operator.name in _PROBABILITIES and name in ("self", "target"):
        return replace(view_of(tensor), range=(0.01, 0.99))
    if tensor.is_floating_point() or tensor.is_complex() or is_mask(tensor):
        return view_of(tensor, name == "indices")
    if name in _INDICES:
        return view_of(tensor, True, _extent(operator, name, position) if tensor.is_meta else None)
    # Random integers would do harm where they stand for sizes or places.
    is_data = name in ("self", "other", "tensors") and not operator.name.startswith("_")
    if is_data or torch.Tag.pointwise in operator.overload.tags:
        return view_of(tensor)
    raise LeftOut("their work depends on values, which are not saved")


def _extent(operator: Operator, name: str, position: int) -> int:
    """How many positions an index chooses from."""
    given = operator.arguments
    shape = given["self"].shape if "self" in given else ()
    if "num_weights" in given:
        return int(given["num_weights"])
    if shape and name == "target":
        return int(shape[min(1, len(shape) - 1)])
    if shape and name == "index" and "dim" in given:
        return int(shape[given["dim"]])
    if shape and isinstance(given[name], list):
        return int(shape[position])
    raise LeftOut("the range of their indices is not known")
