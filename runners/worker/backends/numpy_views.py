"""NumPy, on arrays that view the tensors' own memory. It runs on one thread."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.worker.checking.arrays import Array, Key, unexpanded

_REDUCTIONS: dict[str, tuple[Any, int | None]] = {
    "sum": (np.add, 0),
    "mean": (np.add, 0),
    "prod": (np.multiply, 1),
    "amax": (np.maximum, None),
    "amin": (np.minimum, None),
}
"""Each one's ufunc and identity. For amax and amin any one of the updates serves."""


def _array(tensor: Tensor) -> Array:
    """A NumPy user has arrays already, so the view is made once and kept on its tensor."""
    try:
        array: Array = tensor._array  # type: ignore[attr-defined]
    except AttributeError:
        if tensor.dtype == torch.bfloat16:
            raise NotImplementedError("NumPy has no bfloat16") from None
        array = tensor._array = tensor.numpy()  # type: ignore[attr-defined]
    return array


def _result(values: Array, out: Tensor | None) -> Tensor | Array:
    if out is None:
        return values
    _array(out)[...] = values
    return out


def _take(input: Array, index: Array, axis: int | None, out: Tensor | None) -> Tensor | Array:
    if out is None:
        return np.asarray(input.take(index, axis))
    # In its default mode take() works in a buffer and then copies that to `out`. Checking the
    # bounds here instead is quicker, except for the smallest results.
    result = _array(out)
    if result.nbytes <= 1 << 16:
        input.take(index, axis, result)
        return out
    extent = input.size if axis is None else input.shape[axis]
    if index.min() < -extent or index.max() >= extent:
        raise IndexError(f"an index is out of range for size {extent}")
    input.take(index, axis, result, "wrap")
    return out


def copy(input: Tensor, *, out: Tensor) -> Tensor:
    if input.is_conj():
        np.conjugate(_array(input.conj()), _array(out))
    else:
        np.copyto(_array(out), _array(input))
    return out


def mul(lhs: Tensor, rhs: Tensor, *, out: Tensor | None = None) -> Tensor | Array:
    if out is None:
        return np.asarray(np.multiply(_array(lhs), _array(rhs)))
    np.multiply(_array(lhs), _array(rhs), _array(out))
    return out


def index_select(
    input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None
) -> Tensor | Array:
    table, at = _array(input), _array(index)
    if not table.ndim:
        return _take(table, at.reshape(()), None, out)
    if table.flags.c_contiguous:
        return _take(table, at if at.ndim else at[None], dim, out)
    # take() would first copy the whole table.
    return _result(table[_slices(table, dim, at)], out)


def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor | Array:
    return _take(_array(input), _array(index), None, out)


def embedding(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor | Array:
    return _index(_array(input), (_array(index),), out)


def index(input: Tensor, indices: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor | Array:
    return _index(_array(input), tuple(map(_array, indices)), out)


def _index(table: Array, key: Key, out: Tensor | None) -> Tensor | Array:
    if len(key) == 1 and table.flags.c_contiguous:
        return _take(table, key[0], 0, out)
    # With arrays of no axes, NumPy would give a view.
    return _result(table[key] if any(part.ndim for part in key) else np.array(table[key]), out)


def gather(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor | Array:
    table, at = np.atleast_1d(_array(input), _array(index))
    values = table[_elements(dim, at)] if at.size else np.empty(at.shape, table.dtype)
    return _result(values.reshape(index.shape), out)


def _slices(table: Array, dim: int, index: Array) -> Key:
    return (*[slice(None)] * (dim % table.ndim), index if index.ndim else index[None])


def _elements(dim: int, index: Array) -> Key:
    dim %= index.ndim
    stored = unexpanded(index)
    if stored.size == stored.shape[dim] == index.shape[dim]:
        # An index expanded along its rows moves whole rows.
        key: list[Any] = [slice(extent) for extent in index.shape]
        key[dim] = stored.reshape(-1)
    else:
        key = list(np.indices(index.shape, sparse=True))
        key[dim] = index
    return tuple(key)


def _combine_at(ufunc: Any, table: Array, key: Key, values: Array) -> None:
    """ufunc.at is many times quicker with flat offsets than with slices or several indices."""
    if table.dtype == np.float16:
        # It would round at every update, which is far less accurate than PyTorch.
        wide = np.empty(table.shape, np.float32)
        wide[key] = table[key]
        _combine_at(ufunc, wide, key, values.astype(np.float32))
        table[key] = wide[key]
        return
    if table.ndim > 1 and table.flags.c_contiguous:
        offsets = _flat_offsets(table, key)
        values = np.broadcast_to(values, offsets.shape).ravel()
        table, key = table.reshape(-1), (offsets.ravel(),)
    ufunc.at(table, key, values)


def _flat_offsets(table: Array, key: Key) -> Array:
    key = (*key, *[slice(None)] * (table.ndim - len(key)))
    rank = max(part.ndim for part in key if not isinstance(part, slice))
    axes: list[Array] = []
    trailing, passed = 0, False
    for part, extent in zip(key[::-1], table.shape[::-1], strict=True):
        if isinstance(part, slice):
            axes.append(np.arange(extent)[part].reshape(-1, *[1] * (trailing + rank * passed)))
            trailing += 1
        else:
            wrapped = np.where(part < 0, part + extent, part)
            axes.append(wrapped.reshape(*part.shape, *[1] * trailing) if trailing else wrapped)
            passed = True
    return np.asarray(np.ravel_multi_index(axes[::-1], table.shape))


def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    table = np.atleast_1d(_array(input))
    table[_slices(table, dim, _array(index))] = _array(source)
    return input


def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    table = np.atleast_1d(_array(input))
    _combine_at(np.add, table, _slices(table, dim, _array(index)), _array(source))
    return input


def index_put_(
    input: Tensor, indices: Sequence[Tensor], source: Tensor, accumulate: bool = False
) -> Tensor:
    key = tuple(map(_array, indices))
    if accumulate:
        _combine_at(np.add, _array(input), key, _array(source))
    else:
        _array(input)[key] = _array(source)
    return input


def scatter_reduce_(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str | None,
    *,
    include_self: bool = True,
) -> Tensor:
    table, at, values = np.atleast_1d(_array(input), _array(index), _array(source))
    if not at.size:
        return input
    key, values = _elements(dim, at), values[tuple(map(slice, at.shape))]
    if reduce is None:
        table[key] = values
        return input
    ufunc, identity = _REDUCTIONS[reduce]
    if not include_self:
        table[key] = values if identity is None else identity
    _combine_at(ufunc, table, key, values)
    if reduce == "mean":
        counts = np.full(table.shape, include_self, np.int64)
        _combine_at(np.add, counts, key, np.ones((), np.int64))
        divide = np.floor_divide if table.dtype.kind == "i" else np.divide
        divide(table, np.maximum(counts, 1), out=table, casting="unsafe")
    return input


def scatter_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter_reduce_(input, dim, index, source, None)


def scatter_add_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter_reduce_(input, dim, index, source, "sum")


def _out_of_place(update: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def twin(input: Tensor, *arguments: Any, out: Tensor | None = None, **options: bool) -> Tensor:
        out = torch.from_numpy(_array(input).copy()) if out is None else copy(input, out=out)
        return update(out, *arguments, **options)

    return twin


index_copy = _out_of_place(index_copy_)
index_add = _out_of_place(index_add_)
index_put = _out_of_place(index_put_)
scatter = _out_of_place(scatter_)
scatter_add = _out_of_place(scatter_add_)
scatter_reduce = _out_of_place(scatter_reduce_)
