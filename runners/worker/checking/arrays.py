"""Operands as NumPy arrays, which is how the reference sees them."""

import ctypes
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

Legality = Callable[[Array, Array], Array]
"""Takes the widened values that some elements have and those expected, and says which are legal."""

DIGITS = {"f16": 11, "bf16": 8, "f32": 24, "f64": 53, "c64": 24, "c128": 53}
DIGITS |= {"i32": 31, "i64": 63, "u8": 8, "bool": 1}
"""Every integer up to 2 to this power is exact in the dtype."""

HALVES = ("f16", "bf16")

_LEAST_EXPONENTS = {"f16": -14, "f64": -1022, "c128": -1022}

ROUNDINGS = 5
"""Rounding errors allowed to a complex product or a quotient. The textbook complex product is
within sqrt(5) of them, and so is the reference's."""

UFUNCS: dict[str, Any] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}

BLOCK = 1 << 16
"""Elements worked on at a time: their offsets and values stay within a 1 MB L2 cache."""

FEWEST_SHARED = 16
"""Blocks that repay waking a thread."""

_Items = TypeVar("_Items", bound=Sequence[Any])
_Part = TypeVar("_Part")
_THREADS = ThreadPoolExecutor()
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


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

    @property
    def dtype(self) -> str:
        return self.operand.layout.dtype

    def offsets(self, points: Key) -> Array:
        """Where some points of the view, or of one that it is broadcast to, lie in the storage."""
        layout = self.operand.layout
        axes = zip(points[::-1], layout.shape[::-1], layout.strides[::-1], strict=False)
        steps = (np.asarray(at, np.int64) % n * stride for at, n, stride in axes)
        return np.atleast_1d(self.operand.offset + sum(steps))

    def points(self, offsets: Array) -> tuple[Array, Key]:
        """Which offsets are in a view without repeats, and their points. The others get any."""
        shape, strides = self.operand.layout.shape, self.operand.layout.strides
        rest, points = offsets - self.operand.lowest, [np.zeros_like(offsets)] * len(shape)
        for axis in sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])):
            if shape[axis] > 1:
                along = np.clip(rest // abs(strides[axis]), 0, shape[axis] - 1)
                rest = rest - along * abs(strides[axis])
                points[axis] = along if strides[axis] > 0 else shape[axis] - 1 - along
        if not rest.any() or not shape:
            return rest == 0, tuple(points)
        # The offsets lie in gaps, or the axes interleave.
        numbered = Stored(np.full(len(self.storage), -1), self.operand)
        numbered.view[...] = np.arange(self.operand.layout.numel).reshape(shape)
        positions = numbered.storage[offsets]
        return positions >= 0, np.unravel_index(np.maximum(positions, 0), shape)


def is_inexact(dtype: str) -> bool:
    return DTYPES[dtype].kind in ("float", "complex")


def unit(dtype: str) -> float:
    """The largest relative error of one rounding."""
    return 2.0 ** -DIGITS[dtype]


def least_normal(dtype: str) -> float:
    return float(2.0 ** _LEAST_EXPONENTS.get(dtype, -126))


def storage_dtype(dtype: str) -> np.dtype[Any]:
    """NumPy has no bfloat16, so that is held as its bits."""
    return np.dtype("uint16" if dtype == "bf16" else DTYPES[dtype].torch_name)


def widen(values: Array, dtype: str) -> Array:
    """Stored values in the type that arithmetic on them uses: f32 for the 16-bit floats."""
    if dtype == "bf16":
        return np.asarray(values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32) if dtype == "f16" else values


def precise(values: Array) -> Array:
    return values.astype(np.complex128 if np.iscomplexobj(values) else np.float64, copy=False)


def narrow(values: Array, dtype: str) -> Array:
    """Values as they are stored, converted as PyTorch does: to 16 bits by way of f32."""
    values, kind = np.asarray(values), DTYPES[dtype].kind
    if kind in ("int", "float"):
        values = values.real
    if kind == "int" and values.dtype.kind == "f":
        values = values.astype(np.int64)
    if dtype in HALVES:
        values = np.asarray(values, np.float32)
    if dtype != "bf16":
        return np.asarray(values, storage_dtype(dtype))
    bits = values.view(np.uint32)
    rounded = np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, np.uint16)
    rounded[np.isnan(values)] = 0x7FC0
    return rounded


def cast(values: Array, dtype: str) -> Array:
    """Widened values, rounded to a dtype."""
    return widen(narrow(values, dtype), dtype)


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


def assign(target: Stored, keys: Sequence[Key], values: Callable[[Key], Array]) -> None:
    def part(share: Sequence[Key]) -> None:
        view = target.view
        for key in share:
            view[key] = values(key) if view.ndim else values(key).reshape(())

    in_parts(part, keys)


def same_bits(first: Array, second: Array) -> bool:
    """For contiguous arrays of one size. NumPy's `==` would also write a mask, and refuse NaNs."""
    return not _memcmp(first.ctypes.data, second.ctypes.data, first.nbytes)


def unequal_blocks(first: Array, second: Array) -> list[slice]:
    """Where two contiguous vectors have other bits."""

    def part(starts: range) -> list[slice]:
        pieces = (slice(start, start + BLOCK) for start in starts)
        return [piece for piece in pieces if not same_bits(first[piece], second[piece])]

    return [piece for found in in_parts(part, range(0, len(first), BLOCK)) for piece in found]


def exactly(got: Array, expected: Array) -> Array:
    return alike(got, expected, signed=True)


def alike(first: Array, second: Array, signed: bool) -> Array:
    """Where widened values are equal or both NaN. With `signed`, -0.0 is not 0.0."""
    if np.iscomplexobj(first):
        parts = (alike(part(first), part(second), signed) for part in (np.real, np.imag))
        return np.asarray(np.logical_and(*parts))
    if first.dtype == bool:  # poison is neither
        return np.asarray(first.view(np.uint8) == second.view(np.uint8))
    equal = (first == second) & (not signed or np.signbit(first) == np.signbit(second))
    return np.asarray(equal | (np.isnan(first) & np.isnan(second)))
