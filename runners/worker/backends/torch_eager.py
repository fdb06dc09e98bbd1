"""PyTorch eager. Wherever PyTorch has the function itself, nothing stands in front of it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, int64

from runners.ops import Op

DEVICES = ("cpu", "cuda")

mul = torch.mul
index_select = torch.index_select
gather = torch.gather
index_put_ = Tensor.index_put_
index_add_ = Tensor.index_add_
index_add = torch.index_add
scatter_ = Tensor.scatter_
scatter = torch.scatter
scatter_add_ = Tensor.scatter_add_
scatter_add = torch.scatter_add
scatter_reduce_ = Tensor.scatter_reduce_
scatter_reduce = torch.scatter_reduce

_index_into = torch.ops.aten.index.Tensor_out

# take and index_copy accept only int64, so a caller with int32 indices pays for converting them.


def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    return torch.take(input, index if index.dtype is int64 else index.long(), out=out)


def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return input.index_copy_(dim, index if index.dtype is int64 else index.long(), source)


def index_copy(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    index = index if index.dtype is int64 else index.long()
    return torch.index_copy(input, dim, index, source, out=out)


def embedding(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    if out is None:
        return torch.embedding(input, index)
    if not out.is_contiguous():
        return _index_into(input, (index,), out=out)  # type: ignore[no-any-return]
    # This is what torch.embedding does inside; its own `out=` form computes and then copies.
    torch.index_select(input, 0, index.flatten(), out=out.view(index.numel(), input.shape[1]))
    return out


def index(input: Tensor, indices: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    if out is not None:
        return _index_into(input, indices, out=out)  # type: ignore[no-any-return]
    picked = input[tuple(indices)]
    return picked.clone() if picked._is_view() else picked  # as with indices that have no axes


def index_put(
    input: Tensor,
    indices: Sequence[Tensor],
    source: Tensor,
    accumulate: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    out = input.clone() if out is None else out.copy_(input)
    return out.index_put_(tuple(indices), source, accumulate)


def _direct_call(op: Op, arguments: dict[str, Any]) -> tuple[Callable[[], Any], bool] | None:
    """A case's call with none of the wrappers above in front, and whether it returns its result."""
    by_position, named = op.split(arguments)
    input, out = by_position[0], arguments[op.target]
    if op.name in ("take", "index_copy", "index_copy_") and arguments["index"].dtype is int64:
        return partial(
            getattr(Tensor if op.in_place else torch, op.name), *by_position, **named
        ), False
    if op.name == "embedding" and out.is_contiguous():
        rows = arguments["index"].reshape(-1)
        if rows.data_ptr() == arguments["index"].data_ptr():  # a copy would go stale
            out = out.view(len(rows), input.shape[1])
            return partial(torch.index_select, input, 0, rows, out=out), False
    if op.name in ("embedding", "index"):
        indices = arguments.get("indices") or (arguments["index"],)
        # Python reaches the `out=` form only through torch.ops, which costs more than a small
        # result's allocation does.
        small = out.nbytes <= 1 << 16 and all(index.ndim for index in indices)
        if small and out.is_contiguous() and all(t.is_contiguous() for t in (input, *indices)):
            return partial(input.__getitem__, indices), True
        return partial(_index_into._op, input, indices, out=out), False
    return None


def region(function: Callable[..., Any]) -> Callable[..., Any]:
    return function
