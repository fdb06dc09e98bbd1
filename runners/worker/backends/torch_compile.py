"""PyTorch's ops under `torch.compile`, specialised to each case's sizes."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from runners.kernels.storage import tensors_in
from runners.ops import OPS, Op
from runners.worker.backends import torch_eager
from runners.worker.backends.spelling import Returning, Spelled

DEVICES = ("cpu", "cuda")
COMPILES = True

_options: dict[str, Any] = {"dynamic": False}
configure = _options.update
"""Takes the keyword arguments of `torch.compile`."""


def region(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = torch.compile(function, **_options)
    return compiled


def _eager(op: Op, *by_position: Any, **named: Any) -> partial[Any]:
    function = getattr(torch_eager, op.name)
    spell = function.spell if isinstance(function, Spelled) else partial(partial, function)
    call: partial[Any] = spell(*by_position, **named)
    return call


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # Inductor makes the copy part of the kernel's own store, whatever the strides of `out`.
    # Dynamo refuses `out=` itself unless that is contiguous.
    def call(*arguments: Any, out: Tensor | None = None, **named: Any) -> Tensor:
        result = function(*arguments, **named)
        return result if out is None else out.copy_(result)

    options: dict[str, Any] = {"fullgraph": True} | _options
    compiled: Callable[..., Tensor] = torch.compile(call, **options)
    return compiled


def _spell(op: Op, *by_position: Any, **named: Any) -> partial[Any]:
    is_inductor = _options.get("backend", "inductor") == "inductor"
    if is_inductor and any(each.is_complex() for each in tensors_in([by_position, named])):
        # It has no complex kernels. It would call eager's, and then copy the result.
        return _eager(op, *by_position, **named)
    out = named.pop("out", None)
    eager = _eager(op, *by_position, **named)
    if op.family == "bag":  # nor one for bags
        return Returning(_compiled(eager.func), *eager.args, **eager.keywords)
    return partial(_compiled(eager.func), *eager.args, **eager.keywords, out=out)


globals().update({name: Spelled(partial(_spell, op)) for name, op in OPS.items()})
