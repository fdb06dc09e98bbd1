"""Operands as NumPy arrays, which is how the reference sees them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from runners.ops.layout import DTYPES, Shape
from runners.worker import linux
from runners.worker.case import Operand

Array = NDArray[Any]
Key = tuple[Any, ...]

DIGITS = {"f16": 11, "bf16": 8, "f32": 24, "f64": 53, "c64": 24, "c128": 53, "i32": 31, "i64": 63}
"""Every integer up to 2 to this power is exact in the dtype."""

HALVES = ("f16", "bf16")

BLOCK = 1 << 16
"""Elements worked on at a time: their offsets and values stay within a 1 MB L2 cache."""

FEWEST_SHARED = 16
"""Blocks that repay waking a thread."""

_Items = TypeVar("_Items", bound=Sequence[Any])
_Part = TypeVar("_Part")
_THREADS = ThreadPoolExecutor()


class Stored(NamedTuple):
    """An operand with its whole storage, as a flat array."""

    storage: Array
    operand: Operand

    @property
    def view(self) -> Array:
        layout, size = self.operand.layout, self.storage.itemsize
        strides = [stride * size for stride in layout.strides]
        start = self.storage[self.operand.offset :]
        return np.lib.stride_tricks.as_strided(start, layout.shape, strides)


def storage_dtype(dtype: str) -> np.dtype[Any]:
    """NumPy has no bfloat16, so that is held as its bits."""
    return np.dtype("uint16" if dtype == "bf16" else DTYPES[dtype].torch_name)


def widen(values: Array, dtype: str) -> Array:
    """Stored values in the type that arithmetic on them uses: f32 for the 16-bit floats."""
    if dtype == "bf16":
        return np.asarray(values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32) if dtype == "f16" else values


def narrow(values: Array, dtype: str) -> Array:
    """Values as they are stored, rounded to nearest even."""
    if dtype != "bf16":
        return np.asarray(values, storage_dtype(dtype))
    bits = np.asarray(values, np.float32).view(np.uint32)
    return np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, np.uint16)


def unexpanded(array: Array) -> Array:
    """A view in which each axis of stride 0 has one element."""
    key: Key = (*(slice(None) if stride else slice(1) for stride in array.strides), ...)
    return array[key]


def blocks(shape: Shape) -> Iterator[Key]:
    """Keys that cut `shape` into pieces of at most `BLOCK` elements, in row-major order."""
    if 0 in shape:
        return
    axis, inner = len(shape), 1
    while axis and inner * shape[axis - 1] <= BLOCK:
        axis -= 1
        inner *= shape[axis]
    if axis == 0:
        yield (...,)
        return
    step = BLOCK // inner
    for outer in product(*map(range, shape[: axis - 1])):
        for start in range(0, shape[axis - 1], step):
            yield (*outer, slice(start, start + step), ...)


def in_parts(work: Callable[[_Items], _Part], items: _Items) -> list[_Part]:
    """Shares a list of blocks among a few threads. More would only queue for the GIL."""
    parts = min(len(items) // FEWEST_SHARED, len(linux.allowed_cpus()), 4)
    if parts < 2:
        return [work(items)]
    cuts = [len(items) * part // parts for part in range(parts + 1)]
    shares: list[Any] = [items[start:end] for start, end in pairwise(cuts)]
    return list(_THREADS.map(np.errstate(all="ignore")(work), shares))


def alike(first: Array, second: Array, signed: bool) -> Array:
    """Where widened values are equal or both NaN. With `signed`, -0.0 is not 0.0."""
    if np.iscomplexobj(first):
        parts = (alike(part(first), part(second), signed) for part in (np.real, np.imag))
        return np.asarray(np.logical_and(*parts))
    equal = (first == second) & (not signed or np.signbit(first) == np.signbit(second))
    return np.asarray(equal | (np.isnan(first) & np.isnan(second)))
