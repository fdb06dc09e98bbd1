"""Copies that no strides of a tensor can spell: `cat` and `flip`. Each rule is its lowering."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from runners.ops.formula import Formula
from runners.ops.layout import Layout
from runners.ops.program import Access, Program, Window, backwards
from runners.ops.rules import Builder
from runners.ops.selections import axis_of

MOST_WINDOWS = 4
"""A GPU visits every window at every point, so more parts than this get a pass each."""


def joined(inputs: Sequence[Layout], dim: int, out: Layout) -> Program:
    build, rank, axis = Builder(inputs), len(out.shape), axis_of(out, dim)
    result = build.output(out, out)
    target = build.whole(result, rank)
    slots = [slot for slot, part in enumerate(inputs) if part.numel]
    stops = list(accumulate(inputs[slot].shape[axis] for slot in slots))
    parts = list(zip(slots, [0, *stops], stops, strict=False))
    if not 1 < len(parts) <= MOST_WINDOWS:
        for slot, start, _ in parts:
            formula, place = Formula(), target._replace(offset=start * target.strides[axis])
            value = build.load(formula, build.whole(slot, rank))
            build.compute(inputs[slot].shape, place, formula, value)
        return build.program(result)
    formula, along = Formula(), tuple(int(at == axis) for at in range(rank))
    values: list[int] = []
    for slot, start, stop in parts:
        window, strides = Window(along, start, stop), build.whole(slot, rank).strides
        part = Access(slot, strides, offset=-start * strides[axis], windows=(window,))
        value = formula.cast(build.load(formula, part), out.dtype)
        if values:
            value = formula.apply("where", formula.inside(window), value, values[-1])
        values.append(value)
    build.compute(out.shape, target, formula, values[-1])
    return build.program(result)


def flipped(input: Layout, dims: Sequence[int], out: Layout) -> Program:
    build, formula, rank = Builder(input), Formula(), len(input.shape)
    result, source = build.output(out, input), build.whole(0, rank)
    for dim in dims if rank else ():
        axis = axis_of(input, dim)
        source = backwards(source, axis, input.shape[axis])
    build.compute(input.shape, build.whole(result, rank), formula, build.load(formula, source))
    return build.program(result)


def lower(
    rule: Callable[..., Program], inputs: Mapping[str, Any], named: Mapping[str, Any]
) -> Program:
    return rule(**named)
