"""The contents of data operands.

| filling | is there to show |
|---|---|
| `timed`, `exact` | one lost or misplaced element: a right answer is exact wherever it can be |
| `wide` | lost precision: every bit of each value matters |
| `special` | what becomes of NaN, infinities, signed zeros and subnormals |
| `large`, `small` | overflow, a missing epsilon, and sums that drop what is tiny |
| `sparse` | a region's errors, where the rounding of long sums hides them in the others |
"""

import numpy as np

from runners.ops.layout import DTYPES
from runners.worker.case import Operand
from runners.worker.checking.arrays import (
    DIGITS,
    HALVES,
    Array,
    Stored,
    cast,
    is_inexact,
    least_normal,
    narrow,
)

SMALLEST_AMPLITUDE = 4
"""Eight different addends: enough that adding the wrong element shows."""

DOUBLINGS = 6
"""Expected in the longest product: well inside f16, whose numbers end at 2^16."""

ODD_NANS = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
"""Rounding their bits to bf16 gives an infinity, or a zero."""


def from_file(operand: Operand, turn: int) -> Array:
    """The operand's whole storage. Each `turn` moves the values on by one place."""
    values = narrow(np.roll(np.load(str(operand.file)), turn), operand.layout.dtype)
    storage = np.resize(values, operand.elements)
    layout = operand.layout._replace(shape=values.shape, strides=operand.file_strides)
    if operand.layout.numel:
        Stored(storage, Operand(layout, operand.offset)).view[...] = values
    return storage


def within(dtype: str, count: int, low: float, high: float, rng: np.random.Generator) -> Array:
    """Uniform values from `low` to `high`. Both parts of a complex one are."""
    if not is_inexact(dtype):
        return narrow(rng.integers(int(low), int(high), count, endpoint=True), dtype)
    share = rng.random((2, count))
    parts = low * (1 - share) + high * share
    if DTYPES[dtype].kind == "complex":
        return narrow(parts[0] + 1j * parts[1], dtype)
    rounded = cast(parts[0], dtype).astype(np.float64)
    inside = rounded[(rounded >= low) & (rounded <= high)]
    return narrow(np.resize(inside, count) if len(inside) else rounded, dtype)


def ordinary(dtype: str, count: int, rng: np.random.Generator) -> Array:
    """Values that are never zero, with products that neither overflow nor go subnormal."""
    kind = DTYPES[dtype].kind
    if kind == "float":
        return narrow(rng.uniform(0.5, 2, count) * _signs(count, rng), dtype)
    # Parts of half the mantissa's width make a complex product exact, with or without FMA.
    amplitude = 1 << (DIGITS[dtype] - 1) // 2
    values = _integers(dtype, count, amplitude, rng)
    return narrow(values if kind == "int" else values / amplitude, dtype)


def wide(
    dtype: str, count: int, rng: np.random.Generator, octaves: float = 2, scale: float = 1
) -> Array:
    """Values that use every bit, within `octaves` doublings of `scale`; or any integers."""
    if DTYPES[dtype].kind == "int":
        return narrow(_integers(dtype, count, (1 << DIGITS[dtype]) - 2, rng), dtype)
    sizes = scale * 2 ** rng.uniform(-octaves, octaves, count)
    if DTYPES[dtype].kind == "complex":
        return narrow(sizes * np.exp(2j * np.pi * rng.random(count)), dtype)
    return narrow(sizes * _signs(count, rng), dtype)


def specials(dtype: str, reduce: str | None) -> list[float]:
    """Those with which the result does not depend on the order of the arithmetic."""
    normal = least_normal(dtype)
    found = [np.nan, np.inf, -np.inf, 0.0, -0.0]
    if reduce != "prod":
        found += [normal * 3 / 64, -normal / 32]
    if reduce in (None, "amax", "amin") and DTYPES[dtype].kind == "float":
        found += [-1.5 / normal]
    return found


def sprinkled(
    values: Array, dtype: str, others: list[float], share: float, rng: np.random.Generator
) -> Array:
    """`values`, with about `share` of them replaced by each of `others` in turn."""
    kind = DTYPES[dtype].kind
    if is_inexact(dtype):
        parts = values.view(values.real.dtype) if kind == "complex" else values
        # A long block has each of them, however small the share.
        count = max(rng.binomial(len(parts), share), min(len(others), len(parts) // 64))
        count = count or int(rng.random() < 0.5)
        # NaN, which comes first, is the one most often lost.
        new = np.resize(others if rng.random() < 0.5 else rng.permutation(others), count)
        at = rng.choice(len(parts), count, replace=False)
        parts[at] = new if kind == "complex" else narrow(new, dtype)
    return values


def thinned(values: Array, share: float, rng: np.random.Generator) -> Array:
    """`values`, with all but about `share` of them zero."""
    return np.where(rng.random(len(values)) < share, values, np.zeros_like(values))


def addends(dtype: str, count: int, most_updates: int, rng: np.random.Generator) -> Array:
    """Integers, as large as leaves a sum of `most_updates` more of them exact."""
    # Timing adds the same values over and over, so 16-bit floats keep clear of overflow.
    amplitude = 0 if dtype in HALVES else (1 << DIGITS[dtype] - 1) // (most_updates + 1)
    return narrow(_integers(dtype, count, max(amplitude, SMALLEST_AMPLITUDE), rng), dtype)


def sparse_addends(dtype: str, count: int, most_updates: int, rng: np.random.Generator) -> Array:
    """Ones among so many zeros that even a 16-bit float sums `most_updates` of them exactly."""
    share = (1 << DIGITS[dtype]) / (2 * most_updates)
    return narrow(rng.random(count) < share, dtype)


def units(dtype: str, count: int, rng: np.random.Generator) -> Array:
    """Factors that leave magnitudes as they are, however often timing repeats the product."""
    if DTYPES[dtype].kind == "complex":
        return narrow(rng.choice([1, -1, 1j, -1j], count), dtype)
    return narrow(_signs(count, rng), dtype)


def telling_factors(dtype: str, count: int, most_updates: int, rng: np.random.Generator) -> Array:
    """Factors with exact products, all negative so that losing any one flips the sign."""
    share = min(0.5, DOUBLINGS / max(most_updates, 1))
    return narrow(np.where(rng.random(count) < share, -2, -1), dtype)


def _signs(count: int, rng: np.random.Generator) -> Array:
    return rng.integers(2, size=count) * 2 - 1


def _integers(dtype: str, count: int, amplitude: int, rng: np.random.Generator) -> Array:
    def part() -> Array:
        return np.asarray(rng.integers(1, amplitude + 1, count) * _signs(count, rng))

    return part() + 1j * part() if DTYPES[dtype].kind == "complex" else part()
