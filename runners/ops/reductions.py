"""The ops that reduce axes. Each one's rule gives the result's dtype, and a row's value."""

from collections.abc import Callable, Mapping, Sequence
from math import nan
from typing import Any, NamedTuple

from runners.ops.expression import held
from runners.ops.formula import Formula
from runners.ops.layout import DTYPES, Layout
from runners.ops.program import Access, Program
from runners.ops.promotion import is_exact
from runners.ops.rules import Builder, OperandError, OperandIndexError
from runners.ops.selections import axis_of


class Reduction(NamedTuple):
    dtype: str
    primitive: str
    empty: float | None
    """The result for a row of no elements, if it has one."""
    averages: bool = False


Rule = Callable[[Layout], Reduction]


def total(input: Layout) -> Reduction:
    return Reduction("i64" if is_exact(input.dtype) else input.dtype, "sum", 0)


def product(input: Layout) -> Reduction:
    return total(input)._replace(primitive="prod", empty=1)


def mean(input: Layout) -> Reduction:
    if is_exact(input.dtype):
        raise OperandError("input", f"a mean is not defined for {input.dtype}; convert it to f32")
    return Reduction(input.dtype, "sum", nan, averages=True)


def extreme(primitive: str) -> Rule:
    def rule(input: Layout) -> Reduction:
        if DTYPES[input.dtype].kind == "complex":
            raise OperandError("input", f"{primitive} needs an order, and {input.dtype} has none")
        return Reduction(input.dtype, primitive, None)

    return rule


def axes_of(input: Layout, dim: int | Sequence[int] | None) -> list[int]:
    """The axes that are reduced. As in PyTorch, an empty list is all of them."""
    dims = list(dim) if isinstance(dim, list | tuple) else [] if dim is None else [dim]
    axes = [axis_of(input, each) for each in dims]  # type: ignore[arg-type]
    if len(set(axes)) < len(axes):
        raise OperandError("dim", f"{dims} names an axis twice")
    return [axis for axis in range(len(input.shape)) if axis in axes or not axes]


def result(rule: Rule, inputs: Mapping[str, Any]) -> Layout:
    input, axes = inputs["input"], axes_of(inputs["input"], inputs["dim"])
    kept = (at for at in range(len(input.shape)) if inputs["keepdim"] or at not in axes)
    return Layout.dense([1 if at in axes else input.shape[at] for at in kept], rule(input).dtype)


def lower(rule: Rule, inputs: Mapping[str, Any], named: Mapping[str, Any]) -> Program:
    input, axes = inputs["input"], axes_of(inputs["input"], inputs["dim"])
    reduction, build, formula, rank = rule(input), Builder(input), Formula(), len(input.shape)
    slot = build.output(named["out"], result(rule, inputs))
    out = build.slots[slot]
    if any(input.shape[axis] == 0 for axis in axes):
        if reduction.empty is None:
            reason = f"{reduction.primitive} has no result along an empty axis of {input.shape}"
            raise OperandIndexError("dim", reason)
        value = formula.number(reduction.empty, out.dtype)
        build.compute(out.shape, build.whole(slot, len(out.shape)), formula, value)
        return build.program(slot)
    steps = iter(s for at, s in enumerate(out.strides) if not (inputs["keepdim"] and at in axes))
    target = Access(slot, tuple(0 if axis in axes else next(steps) for axis in range(rank)))
    value = formula.cast(build.load(formula, build.whole(0, rank)), held(out.dtype))
    reduced = tuple(int(axis in axes and input.shape[axis] > 1) for axis in range(rank))
    if any(reduced):
        value = formula.apply(reduction.primitive, value)
        if reduction.averages:
            value = formula.apply("div", value, formula.cast(formula.count(), held(out.dtype)))
    build.compute(input.shape, target, formula, value, reduced)
    return build.program(slot)
