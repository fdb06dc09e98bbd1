"""PyTorch eager. Wherever PyTorch has the function itself, nothing stands in front of it."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import getitem
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, int64

from runners.ops.bags import MODES
from runners.worker.backends.spelling import Returning, Spelled, as_tensor, promoted

DEVICES = ("cpu", "cuda")

Call = partial[Any]
Out = Tensor | None

add, sub, mul, div = torch.add, torch.sub, torch.mul, torch.div
add_, sub_, mul_, div_ = Tensor.add_, Tensor.sub_, Tensor.mul_, Tensor.div_
exp, sqrt, rsqrt, tanh, sigmoid = torch.exp, torch.sqrt, torch.rsqrt, torch.tanh, torch.sigmoid
index_select = torch.index_select
gather = torch.gather
index_add_ = Tensor.index_add_
index_add = torch.index_add
scatter_ = Tensor.scatter_
scatter = torch.scatter
scatter_add_ = Tensor.scatter_add_
scatter_add = torch.scatter_add
scatter_reduce_ = Tensor.scatter_reduce_
scatter_reduce = torch.scatter_reduce

SMALL_BYTES = 1 << 16
"""Python reaches `index`'s `out=` form only through torch.ops, which costs more than allocating a
result of this size does."""


def _into(out: Out, dtype: torch.dtype, function: Callable[..., Tensor], *arguments: Any) -> Call:
    """For a function that takes only an `out` of its result's dtype."""
    if out is None:
        return partial(function, *arguments)
    if out.dtype == dtype:
        return partial(function, *arguments, out=out)
    return partial(lambda: out.copy_(function(*arguments)))


def _unary(function: Callable[..., Tensor], *constants: Any) -> Spelled:
    return Spelled(lambda input, out=None: _into(out, input.dtype, function, input, *constants))


neg, relu = _unary(torch.neg), _unary(torch.clamp_min, 0)
silu, gelu = _unary(torch._C._nn.silu), _unary(torch._C._nn.gelu)


@Spelled
def copy(input: Tensor, *, out: Out = None) -> Call:
    if out is None:
        return partial(torch.clone, input, memory_format=torch.contiguous_format)
    return partial(Tensor.copy_, out, input)


@Spelled
def abs(input: Tensor, *, out: Out = None) -> Call:
    return _into(out, input.real.dtype, torch.abs, input)


@Spelled
def conj(input: Tensor, *, out: Out = None) -> Call:
    if not input.is_complex():
        return copy.spell(input, out=out)
    return _into(out, input.dtype, torch.conj_physical, input)


def _as_tensor(value: Tensor | complex, dtype: torch.dtype, beside: Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else as_tensor(value, dtype).to(beside.device)


def _extreme(of_tensors: Callable[..., Tensor], of_number: Callable[..., Tensor]) -> Spelled:
    def spell(lhs: Tensor, rhs: Tensor | float, *, out: Out = None) -> Call:
        dtype = promoted(lhs, rhs)
        other = _as_tensor(rhs, dtype, lhs)
        if other is rhs or dtype == torch.bool or not other.isfinite():
            return _into(out, dtype, of_tensors, lhs, other)
        return _into(out, dtype, of_number, lhs, other.item())

    return Spelled(spell)


maximum, minimum = (
    _extreme(torch.maximum, torch.clamp_min),
    _extreme(torch.minimum, torch.clamp_max),
)


@Spelled
def where(condition: Tensor, lhs: Any, rhs: Any, *, out: Out = None) -> Call:
    dtype = promoted(lhs, rhs)
    choices = (_as_tensor(each, dtype, condition) for each in (lhs, rhs))
    return _into(out, dtype, torch.where, condition, *choices)


def _reduction(function: Any) -> Spelled:
    def spell(input: Tensor, dim: Any = None, *, keepdim: bool = False, out: Out = None) -> Call:
        call = partial(function, input, () if dim is None else dim, keepdim)
        return call if out is None else partial(call, out=out)

    return Spelled(spell)


sum, mean, amax, amin = map(_reduction, (torch.sum, torch.mean, torch.amax, torch.amin))


@Spelled
def prod(input: Tensor, dim: Any = None, *, keepdim: bool = False, out: Out = None) -> Call:
    """PyTorch's takes one axis, or all of them and no `out`."""
    rank = max(input.ndim, 1)
    dims = range(rank) if dim in (None, ()) else (dim,) if isinstance(dim, int) else dim
    *others, last = sorted((axis % rank for axis in dims), reverse=True)
    if len(others) == rank - 1 and not keepdim:
        return Returning(torch.prod, input)

    def chained(input: Tensor, out: Out = None) -> Tensor:
        for axis in others:
            input = torch.prod(input, axis, keepdim)
        return torch.prod(input, last, keepdim, out=out)

    call = partial(chained, input) if others else partial(torch.prod, input, last, keepdim)
    return call if out is None else partial(call, out=out)


def _bags(*arguments: Any) -> Tensor:
    return torch.embedding_bag(*arguments)[0]


@Spelled
def embedding_bag(
    input: Tensor, index: Tensor, offsets: Out = None, mode: str = "sum", *,
    weights: Out = None, out: Out = None,
) -> Call:  # fmt: skip
    """It has no `out=` form."""
    if offsets is None:
        if not all(each is None or each.is_contiguous() for each in (index, weights)):
            return Returning(F.embedding_bag, index, input, mode=mode, per_sample_weights=weights)
        bags, entries = index.shape
        offsets = torch.arange(bags, dtype=index.dtype, device=index.device) * entries
        index, weights = index.view(-1), None if weights is None else weights.view(-1)
    return Returning(_bags, input, index, offsets, False, list(MODES).index(mode), False, weights)


def _with_long_index(function: Callable[..., Tensor], at: int) -> Spelled:
    """For a function that takes only int64, so that a caller with int32 pays for converting."""

    def converting(*arguments: Any, **named: Any) -> Tensor:
        return function(*arguments[:at], arguments[at].long(), *arguments[at + 1 :], **named)

    def spell(*arguments: Any, **named: Any) -> Call:
        return partial(
            function if arguments[at].dtype is int64 else converting, *arguments, **named
        )

    return Spelled(spell)


take = _with_long_index(torch.take, 1)
index_copy_ = _with_long_index(Tensor.index_copy_, 2)
index_copy = _with_long_index(torch.index_copy, 2)


@Spelled
def embedding(input: Tensor, index: Tensor, *, out: Out = None) -> Call:
    if out is None:
        return partial(torch.embedding, input, index)
    if not (out.is_contiguous() and (index.ndim == 1 or index.is_contiguous())):
        return _index(input, (index,), out=out)
    # This is what torch.embedding does inside; its own `out=` form computes and then copies.
    rows = out.view(index.numel(), input.shape[1])
    return partial(torch.index_select, input, 0, index.view(-1), out=rows)


def _index(input: Tensor, indices: Sequence[Tensor | None], *, out: Out = None) -> Call:
    given = [each for each in indices if each is not None]
    # With an index of no axes, brackets would give a view.
    if all(each.ndim for each in given) and (
        out is None
        or (out.nbytes <= SMALL_BYTES and all(t.is_contiguous() for t in (out, input, *given)))
    ):
        key = tuple(slice(None) if each is None else each for each in indices)
        return Returning(getitem, input, key)
    if out is None:
        return partial(torch.ops.aten.index.Tensor, input, indices)
    return partial(torch.ops.aten.index.Tensor_out._op, input, indices, out=out)


index = Spelled(_index)


@Spelled
def index_put_(input: Tensor, indices: Sequence[Tensor | None], *rest: Any) -> Call:
    whole_axes = any(each is None for each in indices)
    put = torch.ops.aten.index_put_.default if whole_axes else Tensor.index_put_
    return partial(put, input, tuple(indices), *rest)


@Spelled
def index_put(input: Tensor, *rest: Any, out: Out = None) -> Call:
    put = index_put_.spell(input, *rest)
    if out is None:
        return partial(lambda input, *rest: put.func(input.clone(), *rest), *put.args)
    return partial(lambda input, *rest: put.func(out.copy_(input), *rest), *put.args)


def region(function: Callable[..., Any]) -> Callable[..., Any]:
    return function
