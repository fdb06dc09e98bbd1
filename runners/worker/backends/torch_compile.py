"""PyTorch's ops under `torch.compile`, specialised to each case's sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from runners.ops import OPS, Op
from runners.worker.backends import torch_eager

DEVICES = ("cpu", "cuda")
COMPILES = True


def region(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False)


def _direct_call(op: Op, arguments: dict[str, Any]) -> tuple[Callable[[], Any], bool] | None:
    """Inductor has no complex kernels. It would call eager's, and then copy the result."""
    if not arguments[op.target].is_complex():
        return None
    by_position, named = op.split(arguments)
    return partial(getattr(torch_eager, op.name), *by_position, **named), False


def _compiled(name: str) -> Callable[..., Tensor]:
    eager = getattr(torch_eager, name)

    # Inductor makes the copy part of the kernel's own store, whatever the strides of `out`.
    # Dynamo refuses `out=` itself unless that is contiguous.
    def call(*arguments: Any, out: Tensor | None = None, **options: bool) -> Tensor:
        result: Tensor = eager(*arguments, **options)
        return result if out is None else out.copy_(result)

    return torch.compile(call, dynamic=False, fullgraph=True)


globals().update({name: _compiled(name) for name in OPS if hasattr(torch_eager, name)})
