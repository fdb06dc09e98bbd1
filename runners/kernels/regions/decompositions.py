"""Spells common ATen operators with the ones that our kernels have, while a graph is traced.

PyTorch's own decompositions serve where they arrive at those. Any of these may decline a call by
returning `NotImplemented`, which leaves the operator as it is.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import pi, prod, sqrt
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves

from runners.kernels.tensors import torch_dtype
from runners.ops.layout import DTYPES

aten = torch.ops.aten
Decomposition = Callable[..., Any]

_DTYPES = set(map(torch_dtype, DTYPES))
_PYTORCHS = """
    _softmax _softmax_backward_data _log_softmax _log_softmax_backward_data native_layer_norm
    native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward gelu_backward silu_backward
    sigmoid_backward tanh_backward threshold_backward leaky_relu leaky_relu_backward hardswish
    hardsigmoid hardtanh addcmul addcdiv native_dropout_backward stack
"""
_OWN: dict[Any, Decomposition] = {}


def decompositions() -> dict[Any, Decomposition]:
    """For each overload, the function that `make_fx` or AOTAutograd calls in its place."""
    theirs: dict[Any, Decomposition] = get_decompositions(
        [getattr(aten, n) for n in _PYTORCHS.split() if hasattr(aten, n)]
    )
    table = {op: f for op, f in theirs.items() if not op._schema.is_mutable}
    norm = aten.native_layer_norm.default
    table[norm] = partial(_with_wide_statistics, table[norm])
    table |= {op: partial(laid_out_as, op, function) for op, function in _OWN.items()}
    for op, function in list(table.items()):
        in_place = getattr(aten, f"{op.overloadpacket.__name__}_", None)
        if op._overloadname in getattr(in_place, "_overload_names", ()):
            overload = getattr(in_place, op._overloadname or "default")
            table[overload] = partial(_in_place, function)
    return {op: partial(where_possible, function) for op, function in table.items()}


def laid_out_as(op: Any, function: Decomposition, *args: Any, **kwargs: Any) -> Any:
    """`function`, with the dtype and the axis order of `op`, on which later views rely."""
    result = function(*args, **kwargs)
    if not isinstance(result, Tensor):
        return result
    with disable_proxy_modes_tracing():
        wanted = op(*args, **kwargs)
        order = wanted.dim_order()
    if (result := result.to(wanted.dtype)).dim_order() == order:
        return result
    return result.permute(order).contiguous().permute([order.index(at) for at in sorted(order)])


def where_possible(function: Decomposition, *args: Any, **kwargs: Any) -> Any:
    """Declines tensors that our kernels do not take, and a choice by a size that data decides."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    ours = all(t.dtype in _DTYPES and t.layout == torch.strided for t in tensors)
    try:
        return function(*args, **kwargs) if ours else NotImplemented
    except GuardOnDataDependentSymNode:
        return NotImplemented


def _in_place(function: Decomposition, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = function(x, *args, **kwargs)
    return result if result is NotImplemented else x.copy_(result)


def _spells(*overloads: Any) -> Callable[[Decomposition], Decomposition]:
    def enter(function: Decomposition) -> Decomposition:
        _OWN.update(dict.fromkeys(overloads, function))
        return function

    return enter


def _wide(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _with_wide_statistics(norm: Decomposition, x: Tensor, shape: Any, *others: Any) -> Any:
    """Beside f32 parameters, a 16-bit layer norm saves f32 statistics for its backward pass."""
    is_mixed = any(isinstance(t, Tensor) and t.dtype != x.dtype for t in others)
    result, *statistics = norm(_wide(x) if is_mixed else x, shape, *others)
    return result.to(x.dtype), *statistics


def _scaled(join: Callable[..., Tensor], x: Tensor, y: Any, alpha: Any = 1) -> Any:
    if (type(alpha) is int and alpha == 1) or not x.is_floating_point():
        return NotImplemented
    if isinstance(y, Tensor):
        y = _wide(y.to(torch.result_type(x, y)))
    return join(x, y * alpha)


_spells(aten.add.Tensor, aten.add.Scalar)(partial(_scaled, torch.add))
_spells(aten.sub.Tensor, aten.sub.Scalar)(partial(_scaled, torch.sub))


@_spells(aten.rsub.Tensor, aten.rsub.Scalar)
def _subtracted_from(x: Tensor, y: Any, alpha: Any = 1) -> Any:
    if isinstance(y, Tensor):
        return torch.sub(y, x, alpha=alpha)
    if alpha != 1 or x.dtype == torch.bool:
        return NotImplemented
    return -x.to(torch.result_type(x, y)) + y


@_spells(aten.reciprocal.default)
def _reciprocal(x: Tensor) -> Any:
    return x.new_ones(()) / x if x.is_floating_point() else NotImplemented


@_spells(aten.pow.Tensor_Scalar)
def _power(x: Tensor, exponent: Any) -> Any:
    if type(exponent) not in (int, float) or x.dtype == torch.bool:
        return NotImplemented
    if not x.is_floating_point() and (type(exponent) is float or exponent < 0):
        return NotImplemented
    if exponent in (0.5, -0.5):
        return x.sqrt() if exponent > 0 else x.rsqrt()
    if exponent not in (1, 2, 3, -1, -2):
        return NotImplemented
    product = x.clone() if exponent == 1 else reduce(torch.mul, [_wide(x)] * abs(int(exponent)))
    return product if exponent > 0 else product.reciprocal()


@_spells(aten.gelu.default)
def _gelu(x: Tensor, approximate: str = "none") -> Any:
    if approximate == "none":
        return NotImplemented
    x = _wide(x)
    return 0.5 * x * (1 + torch.tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x)))


@_spells(aten.clamp.default, aten.clamp.Tensor)
def _clamped(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


@_spells(aten.masked_fill.Scalar)
def _masked(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return torch.where(mask, x.new_full((), value), x)


@_spells(aten.isnan.default)
def _is_nan(x: Tensor) -> Tensor:
    return x != x


def _logical(function: Callable[..., Tensor], *operands: Tensor) -> Any:
    return function(*operands) if all(x.dtype == torch.bool for x in operands) else NotImplemented


_spells(aten.logical_and.default, aten.bitwise_and.Tensor)(partial(_logical, torch.minimum))
_spells(aten.logical_or.default, aten.bitwise_or.Tensor)(partial(_logical, torch.maximum))
_spells(aten.logical_not.default, aten.bitwise_not.default)(partial(_logical, lambda x: x == 0))


def _converted_first(name: str, x: Tensor, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    if dtype in (None, x.dtype) or not dtype.is_floating_point:
        return NotImplemented
    return getattr(aten, name)(x.to(dtype), *args, **kwargs)


_spells(aten.sum.default, aten.sum.dim_IntList)(partial(_converted_first, "sum"))
_spells(aten.mean.default, aten.mean.dim)(partial(_converted_first, "mean"))


@_spells(aten.var_mean.correction)
def _variance_and_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    dims = list(dim or range(x.ndim))
    if not x.is_floating_point() or not x.ndim:
        return NotImplemented
    wide, correction = _wide(x), 1 if correction is None else correction
    mean = wide.mean(dims, keepdim=True)
    squares = (centred := wide - mean) * centred
    if correction == 0:
        variance = squares.mean(dims, keepdim)
    else:
        freedom = torch.sym_max(prod(x.shape[at] for at in dims) - correction, 0)
        variance = squares.sum(dims, keepdim) / freedom
    return variance.to(x.dtype), (mean if keepdim else mean.squeeze(dims)).to(x.dtype)


@_spells(aten.var.correction)
def _variance(*args: Any, **kwargs: Any) -> Any:
    both = _variance_and_mean(*args, **kwargs)
    return both if both is NotImplemented else both[0]


@_spells(aten.linalg_vector_norm.default)
def _length(
    x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if ord != 2 or dtype is not None or not x.is_floating_point():
        return NotImplemented
    return ((wide := _wide(x)) * wide).sum(dim, keepdim).sqrt()


@_spells(aten.roll.default)
def _rolled(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    if not x.ndim or not x.numel():
        return NotImplemented
    if not dims:
        return _rolled(x.flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        kept = -shift % x.shape[dim]
        x = torch.cat([x.narrow(dim, kept, x.shape[dim] - kept), x.narrow(dim, 0, kept)], dim)
    return x


@_spells(aten.constant_pad_nd.default)
def _padded(x: Tensor, pad: Sequence[int], value: Any = 0) -> Tensor:
    given = x
    for dim, before, after in zip(range(x.ndim - 1, -1, -1), pad[::2], pad[1::2], strict=False):
        if before < 0 or after < 0:
            cut, rest = max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0)
            x, before, after = x.narrow(dim, cut, rest), max(before, 0), max(after, 0)
        if before != 0 or after != 0:
            x = _between(x, dim, before, after, value)
    return x.clone() if x is given or x._is_view() else x


@_spells(aten.slice_backward.default)
def _unsliced(x: Tensor, sizes: Sequence[int], dim: int, start: int, end: int, step: int) -> Any:
    if step != 1 or not x.numel():
        return NotImplemented
    before = max(start + sizes[dim], 0) if start < 0 else start
    return _between(x, dim % x.ndim, before, sizes[dim] - before - x.shape[dim], 0)


@_spells(aten.select_backward.default)
def _unselected(x: Tensor, sizes: Sequence[int], dim: int, index: int) -> Tensor:
    dim, before = dim % len(sizes), index % sizes[dim]
    return _between(x.unsqueeze(dim), dim, before, sizes[dim] - before - 1, 0)


def _between(x: Tensor, dim: int, before: int, after: int, value: Any) -> Tensor:
    ends = [x.new_full((*x.shape[:dim], n, *x.shape[dim + 1 :]), value) for n in (before, after)]
    return torch.cat([ends[0], x, ends[1]], dim)


@_spells(aten.repeat.default)
def _repeated(x: Tensor, repeats: Sequence[int]) -> Tensor:
    pairs = list(zip(repeats, [1] * (len(repeats) - x.ndim) + list(x.shape), strict=True))
    copies = x.view([n for _, own in pairs for n in (1, own)]).expand([n for p in pairs for n in p])
    return copies.clone(memory_format=torch.contiguous_format).view([m * n for m, n in pairs])
