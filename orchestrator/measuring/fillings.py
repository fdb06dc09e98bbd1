"""How much checking a case gets, beyond its timed calls."""

from runners.ops import OPS
from runners.ops.expression import TRANSCENDENTAL
from runners.ops.layout import DTYPES
from runners.worker.arena import allotments, arena_bytes, target_name
from runners.worker.case import Case, reduction
from runners.worker.protocol import Filling

LAST_RESORTS: tuple[Filling, ...] = ("sparse",)
"""For a region whose other fillings would have let a plainly wrong answer pass."""

MOST_AUDITS = 18
"""Calls on the timed inputs that are judged whole. With the other checks, they find a fault in one
call of five 99 times in 100."""

AUDIT_BYTES, AUDIT_SECONDS = 700_000_000, 1.2
"""What one cell's audits may cost, in output compared and in time. There is always one."""

SPECIAL_ELEMENTS, MOST_REPEATS = 256, 16
"""A smaller output is filled with special values several times, so that it meets each of them."""

REPEATED_BYTES = 1 << 26
"""Repeats end there: the rows of so large an input meet every special value at once."""


def later_fillings(case: Case, thorough: bool) -> list[Filling]:
    """Those that follow the timed one."""
    if (target := target_name(case)) is None:
        return ["wide", "large", "small", "special"]
    elements = allotments(case)[target].operand.layout.numel
    repeats = min(SPECIAL_ELEMENTS // max(elements, 1) + 1, MOST_REPEATS) if thorough else 1
    repeats = min(repeats, REPEATED_BYTES // arena_bytes(case) + 1)
    special: list[Filling] = ["special"]
    # A NaN hides all else in a sum. In other ops, most elements of `special` are `wide` ones.
    reduce, dtype = reduction(case), DTYPES[allotments(case)[target].operand.layout.dtype]
    is_fold, curved = OPS[case.op].family in ("reduction", "bag"), case.op in TRANSCENDENTAL
    inexact, adds = dtype.kind in ("float", "complex"), reduce in ("sum", "mean")
    wanted: dict[Filling, bool] = {
        "exact": reduce == "prod" or (dtype.size == 2 if adds else is_fold),
        "wide": reduce is not None,
        "large": curved,
        "small": curved or (adds and inexact),
    }
    return [filling for filling in wanted if wanted[filling]] + special * repeats


def audit_count(case: Case, returned_bytes: int) -> int:
    target = target_name(case)
    size = allotments(case)[target].size if target else returned_bytes or arena_bytes(case)
    return max(min(AUDIT_BYTES // size, MOST_AUDITS), 1)
