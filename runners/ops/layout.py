"""Dtypes and memory layouts as plain values, so that rules and planning need no torch."""

from collections.abc import Sequence
from math import prod
from struct import pack, unpack
from typing import Literal, NamedTuple, Self

Shape = tuple[int, ...]


class DType(NamedTuple):
    torch_name: str
    size: int
    kind: Literal["bool", "int", "float", "complex"]


DTYPES = {
    "f16": DType("float16", 2, "float"),
    "bf16": DType("bfloat16", 2, "float"),
    "f32": DType("float32", 4, "float"),
    "f64": DType("float64", 8, "float"),
    "c64": DType("complex64", 8, "complex"),
    "c128": DType("complex128", 16, "complex"),
    "i32": DType("int32", 4, "int"),
    "i64": DType("int64", 8, "int"),
    "u8": DType("uint8", 1, "int"),
    "bool": DType("bool", 1, "bool"),
}


class Number(NamedTuple):
    """A Python number as an operand. Its words may be symbols, so one lowering serves them all."""

    dtype: str
    """bool, i64, f64 or c128."""
    words: tuple[int, ...]
    """An integer itself, or the bits of each f64 as an i64."""

    @classmethod
    def of(cls, value: complex) -> Self:
        if isinstance(value, int):
            return cls("bool" if isinstance(value, bool) else "i64", (int(value),))
        if isinstance(value, complex):
            return cls("c128", unpack("2q", pack("2d", value.real, value.imag)))
        return cls("f64", unpack("q", pack("d", value)))


class Layout(NamedTuple):
    """A tensor without its data. Strides are in elements; `dtype` is a key of `DTYPES`.

    No torch tensor has a negative stride, but a config's operand may: see `reversal`.
    """

    shape: Shape
    strides: Shape
    dtype: str
    conj: bool = False
    neg: bool = False
    aligned: bool = True
    """Whether the first element lies on a 16-byte boundary."""

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: str, order: Sequence[int] | None = None) -> Self:
        """A layout without gaps. `order` lists the axes slowest first; the default is row-major."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= max(shape[axis], 1)
        return cls(tuple(shape), tuple(strides), dtype)

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> int:
        """Elements of storage from the lowest element to the highest, inclusive."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * abs(s) for n, s in zip(self.shape, self.strides, strict=True))
