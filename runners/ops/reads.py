"""The ops that read at indices. Each one's rule gives its selection and the result's shape."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from runners.ops import selections
from runners.ops.layout import Layout, Shape
from runners.ops.program import Program
from runners.ops.rules import Builder, OperandError
from runners.ops.selections import Selection

Read = tuple[Selection, Shape]


def slices(input: Layout, dim: int, index: Layout) -> Read:
    selection = selections.slices(input, dim, selections.as_vector(index))
    if not input.shape and index.numel != 1:
        raise OperandError("index", f"a 0-d input takes one index, not {index.numel}")
    return selection, selection.shape if input.shape else ()


def elements(input: Layout, dim: int, index: Layout) -> Read:
    return selections.elements(input, dim, index), index.shape


def flat(input: Layout, index: Layout) -> Read:
    return selections.flat(input, index), index.shape


def rows(input: Layout, index: Layout) -> Read:
    if len(input.shape) != 2:
        raise OperandError("input", f"{input.shape} is not a table with two axes")
    selection = selections.slices(input, 0, index)
    return selection, selection.shape


def leading(input: Layout, indices: Sequence[Layout | None]) -> Read:
    selection = selections.advanced(input, indices)
    return selection, selection.shape


def result(rule: Callable[..., Read], inputs: Mapping[str, Any]) -> Layout:
    return Layout.dense(rule(*inputs.values())[1], inputs["input"].dtype)


def lower(
    rule: Callable[..., Read], inputs: Mapping[str, Any], named: Mapping[str, Any]
) -> Program:
    (selection, shape), build = rule(*inputs.values()), Builder(*inputs.values())
    slot = build.output(named["out"], Layout.dense(shape, inputs["input"].dtype))
    build.emit(selection.shape, build.whole(slot, len(selection.shape)), selection.access)
    return build.program(slot)
