"""The ops that read at indices."""

from collections.abc import Sequence

from runners.layout import Layout, Shape
from runners.ops import selections
from runners.ops.rules import Builder, OperandError
from runners.ops.selections import Selection
from runners.program import Program


def lower_index_select(input: Layout, dim: int, index: Layout, out: Layout | None) -> Program:
    selection = selections.slices(input, dim, selections.as_vector(index))
    if not input.shape and index.numel != 1:
        raise OperandError("index", f"a 0-d input takes one index, not {index.numel}")
    return _read(Builder(input, index), selection, selection.shape if input.shape else (), out)


def lower_gather(input: Layout, dim: int, index: Layout, out: Layout | None) -> Program:
    return _read(Builder(input, index), selections.elements(input, dim, index), index.shape, out)


def lower_take(input: Layout, index: Layout, out: Layout | None) -> Program:
    return _read(Builder(input, index), selections.flat(input, index), index.shape, out)


def lower_embedding(input: Layout, index: Layout, out: Layout | None) -> Program:
    if len(input.shape) != 2:
        raise OperandError("input", f"{input.shape} is not a table with two axes")
    selection = selections.slices(input, 0, index)
    return _read(Builder(input, index), selection, selection.shape, out)


def lower_index(input: Layout, indices: Sequence[Layout | None], out: Layout | None) -> Program:
    selection = selections.advanced(input, indices)
    build = Builder(input, *(index for index in indices if index is not None))
    return _read(build, selection, selection.shape, out)


def _read(build: Builder, selection: Selection, shape: Shape, out: Layout | None) -> Program:
    result = build.output(out, shape, build.slots[0].dtype)
    build.emit(selection.shape, build.whole(result, len(selection.shape)), selection.access)
    return build.program(result)
