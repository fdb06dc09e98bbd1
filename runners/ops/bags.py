"""`embedding_bag`: rows of a table, read at indices and reduced bag by bag."""

from collections.abc import Callable, Mapping
from typing import Any

from runners.ops import reads, selections
from runners.ops.expression import held
from runners.ops.formula import Formula
from runners.ops.layout import DTYPES, Layout, Shape
from runners.ops.program import Access, Program
from runners.ops.rules import Builder, OperandError, same_dtype

MODES = {"sum": "sum", "mean": "sum", "max": "amax"}


def rows(
    input: Layout, index: Layout, offsets: Layout | None, mode: str, weights: Layout | None
) -> Shape:
    """The number of bags, the entries that each may hold, and the width of a row."""
    reads.rows(input, index)
    if DTYPES[input.dtype].kind != "float":
        raise OperandError("input", f"dtype {input.dtype} is not a real float; convert it")
    if mode not in MODES:
        raise OperandError("mode", f"{mode!r} is not one of {', '.join(MODES)}")
    if weights is not None:
        same_dtype("weights", weights, input.dtype)
        if mode != "sum":
            raise OperandError("weights", f"go with the mode sum only, not with {mode}")
        if weights.shape != index.shape:
            raise OperandError("weights", f"shape {weights.shape} is not index's {index.shape}")
    if offsets is None:
        if len(index.shape) != 2:
            raise OperandError("index", f"{index.shape} needs offsets, or a row for each bag")
        return (*index.shape, input.shape[1])
    selections.check_index("offsets", offsets)
    if len(offsets.shape) != 1 or len(index.shape) != 1:
        reason = f"{offsets.shape} and index {index.shape} must each have one axis"
        raise OperandError("offsets", reason)
    return (*offsets.shape, *index.shape, input.shape[1])


def result(rule: Callable[..., Shape], inputs: Mapping[str, Any]) -> Layout:
    bags, _, width = rule(**inputs)
    return Layout.dense((bags, width), inputs["input"].dtype)


def lower(
    rule: Callable[..., Shape], inputs: Mapping[str, Any], named: Mapping[str, Any]
) -> Program:
    input, index, offsets, mode, weights = inputs.values()
    shape, formula, dtype = rule(**inputs), Formula(), held(input.dtype)
    build = Builder(input, index, offsets, weights)
    slot = build.output(named["out"], result(rule, inputs))
    zero, (down, across) = formula.number(0, dtype), build.slots[slot].strides
    if shape[1] == 0:
        build.compute(build.slots[slot].shape, build.whole(slot, 2), formula, zero)
        return build.program(slot)

    def by_bag(layout: Layout) -> Layout:
        strides = layout.strides if offsets is None else (0, *layout.strides)
        return layout._replace(shape=shape[:2], strides=strides)

    value = build.load(formula, selections.slices(input, 0, by_bag(index)).access)
    if weights is not None:
        scale = Access(2 if offsets is None else 3, (*by_bag(weights).strides, 0))
        value = formula.apply("mul", value, build.load(formula, scale))
    if offsets is not None or shape[1] > 1:
        value, count = formula.apply(MODES[mode], value), formula.count()
        # An empty bag gives 0 in every mode.
        if mode == "mean":
            value = formula.apply("div", value, formula.cast(count, dtype))
        if mode != "sum" and offsets is not None:
            filled = formula.apply("ne", count, formula.number(0, "i64"))
            value = formula.apply("where", filled, value, zero)
    segments = offsets and Access(2, (offsets.strides[0], 0, 0))
    build.compute(shape, Access(slot, (down, 0, across)), formula, value, (0, 1, 0), segments)
    return build.program(slot)
