"""Decides how index operands are filled, and refuses what cannot be."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.arrays import describe, file_view
from orchestrator.config.model import OperandSpec
from orchestrator.config.operands import view
from orchestrator.config.paths import beside
from orchestrator.config.problems import Invalid, Keys
from runners.ops.layout import Shape
from runners.ops.program import Program
from runners.worker.case import Indices, Operand, Pattern

LARGEST = {"i32": 2**31 - 1, "i64": 2**63 - 1}


class IndexRange(NamedTuple):
    """What an op lets one index operand hold."""

    high: int
    wraps: bool


ZEROS = IndexRange(1, wraps=False)


def index_view(spec: OperandSpec, folder: Path) -> Operand:
    dtype = spec.dtype or "i64"
    if dtype == "bool":
        raise Invalid("boolean masks are not supported; use integer indices (i64 or i32)", "dtype")
    if dtype not in LARGEST:
        raise Invalid(f"{dtype} cannot index; use i64 or i32", "dtype")
    if spec.range is not None:
        raise Invalid("is only for data; indices take `high`", "range")
    if spec.file is None:
        return view(spec, dtype)
    if spec.pattern is not None:
        raise Invalid("give either `file` or `pattern`", "pattern")
    held = describe(beside(folder, spec.file))
    if held.dtype.kind == "b":
        raise Invalid("holds a boolean mask; save numpy.flatnonzero(mask) instead", "file")
    if held.dtype.kind not in "iu":
        raise Invalid(f"holds {held.dtype}; indices must be integers", "file")
    return file_view(spec, dtype, held)


def offsets(operand: Operand, spec: OperandSpec, entries: int, folder: Path) -> Operand:
    """`operand` with the rule for where each bag starts, among so many entries."""
    if spec.high is not None:
        raise Invalid("offsets reach to the end of `index`; remove it", "high")
    if spec.pattern not in (None, "sorted", "sequential"):
        raise Invalid("use sorted for bags of random sizes, or sequential for equal", "pattern")
    if spec.file is not None:
        held = describe(beside(folder, spec.file))
        if held.lowest != 0 or not held.ascends:
            raise Invalid("must start at 0 and never fall", "file")
    return filled(operand, spec, IndexRange(entries + 1, wraps=False), "sorted", folder)


def ranges_of(program: Program) -> dict[int, IndexRange]:
    """The range of each index operand by its slot. A program that moves nothing has none."""
    return {
        lookup.slot: IndexRange(prod(extent for extent, _ in lookup.digits), lookup.wrap)
        for step in program.passes
        for access in (step.target, *step.factors)
        for lookup in access.lookups
    }


def default_pattern(program: Program) -> Pattern:
    combines = {step.combine for step in program.passes if step.target.lookups}
    return "unique" if combines == {"set"} else "uniform"


def filled(
    operand: Operand, spec: OperandSpec, allowed: IndexRange, default: Pattern, folder: Path
) -> Operand:
    """`operand` with the rule that fills it."""
    high, dtype = spec.high or allowed.high, operand.layout.dtype
    if high > allowed.high:
        raise Invalid(f"{high} is past the {allowed.high} positions that input has there", "high")
    if spec.file is None:
        if high - 1 > LARGEST[dtype]:
            raise Invalid(f"{dtype} cannot reach {high} positions; use i64 or `high`", "dtype")
        return replace(operand, indices=Indices(high, spec.pattern or default))
    path = beside(folder, spec.file)
    held = describe(path)
    low, top = max(-high if allowed.wraps else 0, ~LARGEST[dtype]), min(high - 1, LARGEST[dtype])
    if held.lowest < low or held.highest > top:
        found = f"holds values from {held.lowest} to {held.highest}"
        raise Invalid(f"{found}, but these indices must be from {low} to {top}", "file")
    return replace(operand, indices=Indices(high, file=str(path)))


def region_range(spec: OperandSpec, folder: Path) -> IndexRange:
    """The range of a region's index, which no op rule bounds."""
    if spec.high is not None:
        return IndexRange(spec.high, wraps=True)
    if spec.file is None:
        raise Invalid("needs `high`, the number of positions that it indexes")
    held = describe(beside(folder, spec.file))
    return IndexRange(max(held.highest + 1, -held.lowest), wraps=True)


def check_unique(operands: Mapping[Keys, Operand], dim: int | None = None) -> None:
    """Refuses `unique` where more indices are wanted than there are positions.

    Indices along a `dim` need only differ along it; operands of one shape, only as tuples.
    """
    highs: dict[Shape, dict[Keys, int]] = {}
    for keys, operand in operands.items():
        if operand.indices and operand.indices.pattern == "unique" and operand.layout.numel:
            axes = zip(operand.layout.shape, operand.layout.strides, strict=True)
            stored = tuple(extent if stride else 1 for extent, stride in axes)
            highs.setdefault(stored, {})[keys] = operand.indices.high
    for stored, group in highs.items():
        count = stored[dim] if dim is not None and len(stored) > 1 else prod(stored)
        if count > (room := prod(group.values())):
            wanted = f"{count} unique indices do not fit in {room} positions"
            advice = "use fewer, or `pattern: uniform` to allow repeats"
            raise Invalid(f"{wanted}; {advice}", *next(iter(group)))
