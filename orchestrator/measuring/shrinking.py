"""A smaller case of the same kind, for Triton's interpreter."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod

from runners.ops import OPS, OperandError
from runners.ops.layout import Layout
from runners.worker.arena import arguments_with, operands
from runners.worker.case import Case, Operand

MOST_ELEMENTS = 1 << 14
"""The interpreter takes tens of milliseconds for a thousand elements."""

CAPS = (16381, 4093, 1021, 257, 127, 61, 31, 17, 11, 7, 5, 3, 2)
"""Primes, so that no block size divides a shrunk extent and masks are put to work."""

FEATURE_WIDTH = 128
"""A region's function may rely on its widths, as when it views 128 features as 64 pairs, so
extents up to the usual size of an attention head are spared if they can be."""

UNSHRINKABLE = "too large for Triton's interpreter, and cannot be shrunk; check it on a GPU"


def shrink(case: Case) -> tuple[Case | None, str]:
    """The case to interpret, if there is one, and a note that says so."""
    if _elements(case) <= MOST_ELEMENTS:
        return case, "interpreted"
    if not any(operand.indices and operand.indices.file for _, operand in operands(case)):
        for spared, cap in product((FEATURE_WIDTH, 0) if case.op == "region" else (0,), CAPS):
            small = _capped(case, partial(_capped_extent, spared, cap))
            # Extents cannot go below 2 and stay what they are, so high ranks get some slack.
            if _elements(small) <= MOST_ELEMENTS * (4 if cap == 2 else 1) and _is_valid(small):
                return small, f"interpreted, shrunk by capping extents at {cap}"
    return None, UNSHRINKABLE


def _elements(case: Case) -> int:
    return max((max(o.layout.numel, o.layout.span // 8) for _, o in operands(case)), default=0)


def _capped_extent(spared: int, cap: int, extent: int) -> int:
    """One cap on all extents keeps equal ones equal, and smaller ones no larger."""
    return extent if extent <= spared else min(extent, cap)


def _capped(case: Case, capped: Callable[[int], int]) -> Case:
    found = dict(operands(case))

    def smaller(name: str) -> Operand:
        layout, indices = found[name].layout, found[name].indices
        if indices and case.op in OPS and OPS[case.op].picks == "flat":
            elements = prod(map(capped, found["input"].layout.shape))
            indices = replace(indices, high=min(indices.high, elements))
        elif indices:
            indices = replace(indices, high=capped(indices.high))
        return Operand(_capped_layout(layout, capped), capped(found[name].offset), indices)

    return replace(case, arguments=arguments_with(case, smaller))


def _capped_layout(layout: Layout, capped: Callable[[int], int]) -> Layout:
    """Keeps the order of the axes in memory, which are expanded, and which leave gaps."""
    shape = tuple(map(capped, layout.shape))
    strides, old_dense, new_dense = list(layout.strides), 1, 1
    for axis in sorted(range(len(shape)), key=layout.strides.__getitem__):
        if layout.strides[axis] and shape[axis] > 1:
            steps, rest = divmod(layout.strides[axis], old_dense)
            strides[axis] = new_dense * min(max(steps, 1), 2) + bool(rest)
            old_dense = layout.strides[axis] * layout.shape[axis]
            new_dense = strides[axis] * shape[axis]
    return layout._replace(shape=shape, strides=tuple(strides))


def _is_valid(case: Case) -> bool:
    layouts = {name: operand.layout for name, operand in operands(case)}
    try:
        if case.op in OPS:
            OPS[case.op].lower(*arguments_with(case, layouts.get).values())
    except OperandError:
        return False
    return True
