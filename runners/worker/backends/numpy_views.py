"""NumPy, on arrays that view the tensors' own memory. It runs on one thread."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.worker.backends.numpy_maths import *  # noqa: F403
from runners.worker.backends.numpy_maths import array_of
from runners.worker.checking.arrays import Array, Key, unexpanded

TAKES_BACKWARDS = True

_REDUCTIONS: dict[str, tuple[Any, int | None]] = {
    "sum": (np.add, 0),
    "mean": (np.add, 0),
    "prod": (np.multiply, 1),
    "amax": (np.maximum, None),
    "amin": (np.minimum, None),
}
"""Each one's ufunc and identity. For amax and amin any one of the updates serves."""


def _result(values: Array, out: Tensor | None) -> Tensor | Array:
    if out is None:
        return values
    array_of(out)[...] = values
    return out


def _take(input: Array, index: Array, axis: int | None, out: Tensor | None) -> Tensor | Array:
    if out is None:
        return np.asarray(input.take(index, axis))
    # In its default mode take() works in a buffer and then copies that to `out`. Checking the
    # bounds here instead is quicker, except for the smallest results.
    result = array_of(out)
    if result.nbytes <= 1 << 16:
        input.take(index, axis, result)
        return out
    extent = input.size if axis is None else input.shape[axis]
    if index.min() < -extent or index.max() >= extent:
        raise IndexError(f"an index is out of range for size {extent}")
    input.take(index, axis, result, "wrap")
    return out


def index_select(
    input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None
) -> Tensor | Array:
    table, at = array_of(input), array_of(index)
    if not table.ndim:
        return _take(table, at.reshape(()), None, out)
    if table.flags.c_contiguous:
        return _take(table, at if at.ndim else at[None], dim, out)
    # take() would first copy the whole table.
    return _result(table[_slices(table, dim, at)], out)


def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor | Array:
    return _take(array_of(input), array_of(index), None, out)


def embedding(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor | Array:
    return _index(array_of(input), (array_of(index),), out)


def _key(indices: Sequence[Tensor | None]) -> Key:
    return tuple(slice(None) if each is None else array_of(each) for each in indices)


def index(
    input: Tensor, indices: Sequence[Tensor | None], *, out: Tensor | None = None
) -> Tensor | Array:
    return _index(array_of(input), _key(indices), out)


def _index(table: Array, key: Key, out: Tensor | None) -> Tensor | Array:
    if len(key) == 1 and table.flags.c_contiguous:
        return _take(table, key[0], 0, out)
    # With arrays of no axes, NumPy would give a view.
    copied = any(np.ndim(part) for part in key)
    return _result(table[key] if copied else np.array(table[key]), out)


def gather(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor | Array:
    table, at = np.atleast_1d(array_of(input), array_of(index))
    values = table[_elements(dim, at)] if at.size else np.empty(at.shape, table.dtype)
    return _result(values.reshape(array_of(index).shape), out)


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
    arrays = [axis for axis, part in enumerate(key) if not isinstance(part, slice)]
    if table.ndim > 1 and table.flags.c_contiguous and arrays[-1] - arrays[0] < len(arrays):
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
    table = np.atleast_1d(array_of(input))
    table[_slices(table, dim, array_of(index))] = array_of(source)
    return input


def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    table = np.atleast_1d(array_of(input))
    _combine_at(np.add, table, _slices(table, dim, array_of(index)), array_of(source))
    return input


def index_put_(
    input: Tensor, indices: Sequence[Tensor | None], source: Tensor, accumulate: bool = False
) -> Tensor:
    key = _key(indices)
    if accumulate:
        _combine_at(np.add, array_of(input), key, array_of(source))
    else:
        array_of(input)[key] = array_of(source)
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
    table, at, values = np.atleast_1d(array_of(input), array_of(index), array_of(source))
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
        divide = np.divide if table.dtype.kind in "fc" else np.floor_divide
        divide(table, np.maximum(counts, 1), out=table, casting="unsafe")
    return input


def scatter_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter_reduce_(input, dim, index, source, None)


def scatter_add_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter_reduce_(input, dim, index, source, "sum")


def _out_of_place(update: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def twin(input: Tensor, *arguments: Any, out: Tensor | None = None, **options: bool) -> Tensor:
        if out is None:
            out = torch.from_numpy(array_of(input).copy())
        else:
            np.copyto(array_of(out), array_of(input))
        return update(out, *arguments, **options)

    return twin


index_copy = _out_of_place(index_copy_)
index_add = _out_of_place(index_add_)
index_put = _out_of_place(index_put_)
scatter = _out_of_place(scatter_)
scatter_add = _out_of_place(scatter_add_)
scatter_reduce = _out_of_place(scatter_reduce_)
