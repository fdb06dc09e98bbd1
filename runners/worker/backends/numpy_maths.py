"""NumPy's elementwise ops, reductions and bags, with PyTorch's dtypes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.ops.reductions import axes_of
from runners.worker.backends.spelling import Returning, Spelled, promoted
from runners.worker.checking.arrays import Array
from runners.worker.operands import Backwards, layout_with_signs

__all__ = [
    *("copy", "add", "sub", "mul", "div", "add_", "sub_", "mul_", "div_", "maximum", "minimum"),
    *("neg", "abs", "conj", "exp", "sqrt", "rsqrt", "tanh", "sigmoid", "relu", "silu", "where"),
    *("sum", "prod", "mean", "amax", "amin", "embedding_bag"),
]

Call = partial[Any]
Out = Tensor | None


def array_of(tensor: Tensor | Backwards) -> Array:
    """A NumPy user has arrays already, so the view is made once and kept on its tensor."""
    try:
        array: Array = tensor._array  # type: ignore[union-attr]
    except AttributeError:
        if isinstance(tensor, Backwards):
            steps = (slice(None, None, -1 if s < 0 else 1) for s in tensor.layout.strides)
            array = array_of(tensor.tensor)[tuple(steps)]
        elif tensor.dtype == torch.bfloat16:
            raise NotImplementedError("NumPy has no bfloat16") from None
        else:
            array = tensor.numpy()
        tensor._array = array  # type: ignore[union-attr]
    return array


def _dtype(*operands: Any, floats: bool = False) -> np.dtype[Any]:
    return array_of(torch.empty(0, dtype=promoted(*operands, floats=floats))).dtype


def _operand(value: Any, dtype: Any) -> Array:
    return (
        array_of(value) if isinstance(value, Tensor | Backwards) else np.array(value).astype(dtype)
    )


def _finished(compute: Callable[[], Array], dtype: Any, out: Out) -> Call:
    """For work that gives a new array, perhaps of a wider dtype."""
    if out is None or (isinstance(out, Tensor) and out.is_contiguous()):
        dtype = dtype if out is None else array_of(out).dtype
        return Returning(lambda: np.asarray(compute(), dtype))
    return partial(lambda: np.copyto(array_of(out), compute(), "unsafe"))


@Spelled
def copy(input: Tensor, *, out: Out = None) -> Call:
    if out is None:
        return partial(array_of(input).copy)
    if isinstance(input, Tensor) and input.is_conj():
        return partial(np.conjugate, array_of(input.conj()), array_of(out))
    return partial(np.copyto, array_of(out), array_of(input), "unsafe")


def _ufunc(ufunc: Any, *constants: Any, floats: bool = False) -> Spelled:
    def spell(*operands: Any, out: Out = None) -> Call:
        dtype = held = _dtype(*operands, floats=floats)
        if dtype == np.float16 and not all(np.ndim(_operand(x, np.float64)) for x in operands):
            held = np.dtype(np.float32)  # or a number would be rounded to f16 first
        arrays = [_operand(each, held) for each in (*operands, *constants)]
        plain = all(each.dtype == held for each in arrays)
        if out is None:
            call = (
                partial(ufunc, *arrays)
                if plain
                else partial(ufunc, *arrays, dtype=held, casting="unsafe")
            )
            return call if held == dtype else _finished(call, dtype, None)
        if plain and array_of(out).dtype == held:
            return partial(ufunc, *arrays, out=array_of(out))
        typed = {} if plain else {"dtype": held}
        return partial(ufunc, *arrays, out=array_of(out), casting="unsafe", **typed)

    return Spelled(spell)


def _in_place(function: Spelled) -> Spelled:
    return Spelled(lambda lhs, rhs: function.spell(lhs, rhs, out=lhs))


add, sub, mul = map(_ufunc, (np.add, np.subtract, np.multiply))
maximum, minimum, neg, abs = map(_ufunc, (np.maximum, np.minimum, np.negative, np.abs))
div, exp, sqrt, tanh = (_ufunc(each, floats=True) for each in (np.divide, np.exp, np.sqrt, np.tanh))
add_, sub_, mul_, div_ = map(_in_place, (add, sub, mul, div))
relu = _ufunc(np.maximum, 0)


@Spelled
def conj(input: Tensor, *, out: Out = None) -> Call:
    return (_ufunc(np.conjugate) if np.iscomplexobj(array_of(input)) else copy).spell(
        input, out=out
    )


def _in_steps(steps: Callable[[Array, Array], Array]) -> Spelled:
    """For a function that NumPy lacks. `steps` works in its second argument."""

    def spell(input: Tensor, *, out: Out = None) -> Call:
        x, dtype = array_of(input), _dtype(input, floats=True)
        held = np.promote_types(dtype, np.float32)
        if out is not None and array_of(out).dtype == held == x.dtype:
            return partial(steps, x, array_of(out))
        return _finished(lambda: steps(np.asarray(x, held), np.empty_like(x, held)), dtype, out)

    return Spelled(spell)


def _one_plus_exp_of_minus(x: Array, work: Array) -> Array:
    return np.asarray(np.add(np.exp(np.negative(x, work), work), 1, work))


rsqrt = _in_steps(lambda x, work: np.divide(1, np.sqrt(x, work), work))
sigmoid = _in_steps(lambda x, work: np.divide(1, _one_plus_exp_of_minus(x, work), work))
silu = _in_steps(lambda x, work: np.divide(x, _one_plus_exp_of_minus(x, work), work))


@Spelled
def where(condition: Tensor, lhs: Any, rhs: Any, *, out: Out = None) -> Call:
    dtype = _dtype(lhs, rhs)
    mask, first, second = (_operand(each, dtype) for each in (condition, lhs, rhs))
    return _finished(
        lambda: np.where(mask, np.asarray(first, dtype), np.asarray(second, dtype)), dtype, out
    )


def _reduction(function: Callable[..., Array], widens: bool) -> Spelled:
    def spell(input: Tensor, dim: Any = None, *, keepdim: bool = False, out: Out = None) -> Call:
        x = array_of(input)
        axes = tuple(axes_of(layout_with_signs(input), dim))
        call = partial(function, x, axes, keepdims=keepdim)
        if widens and x.dtype == np.float16:
            return _finished(partial(call, dtype=np.float32), x.dtype, out)
        call = partial(call, dtype=np.int64) if widens and x.dtype.kind in "biu" else call
        return call if out is None else partial(call, out=array_of(out))

    return Spelled(spell)


sum, prod, mean = (_reduction(each, True) for each in (np.add.reduce, np.multiply.reduce, np.mean))
amax, amin = (_reduction(each.reduce, False) for each in (np.maximum, np.minimum))


@Spelled
def embedding_bag(
    input: Tensor, index: Tensor, offsets: Out = None, mode: str = "sum", *,
    weights: Out = None, out: Out = None,
) -> Call:  # fmt: skip
    table, at = array_of(input), array_of(index)
    ufunc, held = np.maximum if mode == "max" else np.add, np.promote_types(table.dtype, "f4")

    def bags() -> Array:
        rows = np.asarray(table.take(at, 0) if table.flags.c_contiguous else table[at], held)
        if weights is not None:
            rows *= array_of(weights)[..., None]
        if offsets is None:
            counts: Any = at.shape[1]
            joined = (ufunc if counts else np.add).reduce(rows, 1)
        else:
            starts = array_of(offsets)
            counts = np.diff(starts, append=len(at))[:, None]
            joined, filled = np.zeros((len(starts), table.shape[1]), held), counts[:, 0] > 0
            joined[filled] = ufunc.reduceat(rows, starts[filled])
        if mode == "mean":
            joined /= np.maximum(counts, 1)
        return np.asarray(joined)

    return _finished(bags, table.dtype, out)
