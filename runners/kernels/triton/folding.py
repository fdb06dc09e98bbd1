# mypy: ignore-errors
"""Device code for the four reductions, within a tile."""

from math import inf

import triton
import triton.language as tl

from runners.kernels.triton.arithmetic import chosen, product, widen
from runners.kernels.triton.maths import binary, is_complex, part_type
from runners.kernels.triton.parameters import INTERPRETED
from runners.ops.expression import REDUCTIONS

_INTERPRETED = tl.constexpr(INTERPRETED)


@triton.constexpr_function
def is_reduction(op):
    return op in REDUCTIONS


@triton.constexpr_function
def _identity(op, element):
    if op in ("sum", "prod"):
        return int(op == "prod")
    if element.is_floating():
        return -inf if op == "amax" else inf
    return element.get_int_min_value() if op == "amax" else element.get_int_max_value()


@triton.jit
def _neutral(op: tl.constexpr, shape, element: tl.constexpr, paired: tl.constexpr):
    value = (tl.full(shape, _identity(op, element), element),)
    if paired:
        value = (value[0], tl.zeros(shape, element))
    return value


@triton.jit
def neutral(node, shape):
    """What a reduction starts from."""
    return _neutral(node.op, shape, part_type(node.dtype), is_complex(node.dtype))


@triton.jit
def padded(value, live, op: tl.constexpr):
    """The value at the `live` points, and elsewhere one that changes nothing."""
    value = [widen(part) for part in value]
    return chosen(live, value, _neutral(op, live.shape, value[0].dtype, len(value) == 2))


@triton.jit
def joined(a, b, op: tl.constexpr):
    primitive: tl.constexpr = (
        "add"
        if op == "sum"
        else "mul"
        if op == "prod"
        else "maximum"
        if op == "amax"
        else "minimum"
    )
    return binary(primitive, a, b, False)


@triton.jit
def folded(value, op: tl.constexpr, axis: tl.constexpr):
    """The reduction along one dimension, which stays with size 1."""
    if op == "sum":
        # As in PyTorch, a sum starts from 0.0, and so is never -0.0.
        result = [tl.sum(part, axis, keep_dims=True) + 0 for part in value]
    elif value[0].shape[axis] == 1:
        result = value
    elif _INTERPRETED:
        result = _by_halves(value, op, axis)
    elif len(value) == 2:
        result = tl.reduce(value, axis, _complex_product, keep_dims=True)
    elif op == "prod":
        result = (tl.reduce(value[0], axis, _product, keep_dims=True),)
    elif op == "amax":
        result = (tl.reduce(value[0], axis, _greater, keep_dims=True),)
    else:
        result = (tl.reduce(value[0], axis, _lesser, keep_dims=True),)
    return result


@triton.jit
def _by_halves(value, op: tl.constexpr, axis: tl.constexpr):
    """The interpreter would call a combining function once for each element."""
    half: tl.constexpr = value[0].shape[axis] // 2
    first = tl.reshape(tl.arange(0, half), _only(len(value[0].shape), axis, half))
    first = tl.broadcast_to(first, _halved(value[0].shape, axis))
    low = [tl.gather(part, first, axis) for part in value]
    high = [tl.gather(part, first + half, axis) for part in value]
    return folded(joined(low, high, op), op, axis)


@triton.constexpr_function
def _only(rank, axis, extent):
    return [extent if at == axis else 1 for at in range(rank)]


@triton.constexpr_function
def _halved(shape, axis):
    return [n // 2 if at == axis else n for at, n in enumerate(shape)]


@triton.jit
def _product(a, b):
    return a * b


@triton.jit
def _complex_product(a, b, c, d):
    return product((a, b), (c, d))


@triton.jit
def _greater(a, b):
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def _lesser(a, b):
    return tl.minimum(a, b, tl.PropagateNan.ALL)
