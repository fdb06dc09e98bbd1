"""PyTorch's rules for the dtype of a result, with f32 as its default dtype."""

from collections.abc import Iterable
from functools import reduce

from runners.ops.layout import DTYPES, Layout, Number

_KINDS = ("bool", "int", "float", "complex")
_AS_OPERAND = {"f64": "f32", "c128": "c64"}
"""A Python float or complex counts as one of the default dtype."""
COMPLEX_OF = {"f16": "complex32", "bf16": "c64", "f32": "c64", "f64": "c128"}
REAL_OF = {"c64": "f32", "c128": "f64"}


def promoted(operands: Iterable[Layout | Number]) -> str:
    """0-d tensors count only if they are of a higher kind than the others, and numbers likewise.

    The answer may be `complex32`, which is not one of `DTYPES`.
    """
    ranks: tuple[list[str], ...] = ([], [], [])
    for operand in operands:
        if isinstance(operand, Number):
            ranks[0].append(_AS_OPERAND.get(operand.dtype, operand.dtype))
        else:
            ranks[1 + bool(operand.shape)].append(operand.dtype)
    return reduce(_overruled, (reduce(_wider, dtypes) for dtypes in ranks if dtypes))


def can_hold(target: str, dtype: str) -> bool:
    """Whether PyTorch lets a result of `dtype` be written to an `out` of `target`."""
    return _kind(target) >= _kind(dtype)


def is_exact(dtype: str) -> bool:
    return DTYPES[dtype].kind in ("bool", "int")


def _kind(dtype: str) -> int:
    return _KINDS.index(DTYPES[dtype].kind if dtype in DTYPES else "complex")


def _wider(a: str, b: str) -> str:
    if {a, b} == {"f16", "bf16"}:
        return "f32"
    if {a, b} == {"f64", "c64"}:
        return "c128"
    return max(a, b, key=lambda dtype: (_kind(dtype), DTYPES[dtype].size))


def _overruled(weak: str, strong: str) -> str:
    if _kind(weak) <= _kind(strong):
        return strong
    return COMPLEX_OF.get(strong, weak)
