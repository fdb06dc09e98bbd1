"""The contents of data operands, chosen so that a right answer is exact wherever it can be."""

import numpy as np

from runners.ops.layout import DTYPES
from runners.worker.checking.arrays import DIGITS, HALVES, Array, narrow

SMALLEST_AMPLITUDE = 4
"""Eight different addends: enough that adding the wrong element shows."""

DOUBLINGS = 6
"""Expected in the longest product: well inside f16, whose numbers end at 2^16."""


def ordinary(dtype: str, count: int, rng: np.random.Generator) -> Array:
    """Values that are never zero, with products that neither overflow nor go subnormal."""
    kind = DTYPES[dtype].kind
    if kind == "float":
        return narrow(rng.uniform(0.5, 2, count) * _signs(count, rng), dtype)
    # Parts of half the mantissa's width make a complex product exact, with or without FMA.
    amplitude = 1 << (DIGITS[dtype] - 1) // 2
    values = _integers(dtype, count, amplitude, rng)
    return narrow(values if kind == "int" else values / amplitude, dtype)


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
