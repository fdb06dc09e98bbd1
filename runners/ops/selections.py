"""The ways in which index operands pick elements of `input`.

Each gives a `Selection`, which one op reads from and others write to. `input` is slot 0 and the
index tensors follow it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from runners.ops.layout import Layout, Shape
from runners.ops.program import Access, Lookup, Pass
from runners.ops.rules import OperandError, OperandIndexError, broadcast, strides_over


class Selection(NamedTuple):
    shape: Shape
    access: Access


def slices(input: Layout, dim: int, index: Layout) -> Selection:
    """Whole slices along `dim`, laid out like `index`: index_select, embedding, index_copy."""
    input = at_least_1d(input)
    dim = axis_of(input, dim)
    check_index("index", index)
    return _block(input, {dim: index}, index.shape, dim, wrap=False)


def elements(input: Layout, dim: int, index: Layout) -> Selection:
    """One element for each index, which replaces its own position along `dim`: gather, scatter."""
    input = at_least_1d(input)
    dim = axis_of(input, dim)
    check_index("index", index)
    if index.numel == 0:
        return Selection(index.shape, Access(0, index.strides))
    index = at_least_1d(index)
    if len(index.shape) != len(input.shape):
        raise OperandError("index", f"{index.shape} needs as many axes as input {input.shape}")
    if any(n > input.shape[axis] for axis, n in enumerate(index.shape) if axis != dim):
        reason = f"{index.shape} is larger than input {input.shape} on an axis other than {dim}"
        raise OperandError("index", reason)
    _check_selectable(input, dim)
    lookup = Lookup(1, index.strides, ((input.shape[dim], input.strides[dim]),))
    strides = (*input.strides[:dim], 0, *input.strides[dim + 1 :])
    return Selection(index.shape, Access(0, strides, (lookup,)))


def flat(input: Layout, index: Layout) -> Selection:
    """Elements by their row-major position: take."""
    check_index("index", index)
    if index.numel and not input.numel:
        raise OperandIndexError("index", "there is nothing to take from an empty input")
    # Fusing against a row-major walk merges the axes that flatten, and keeps their order.
    walk = Access(0, Layout.dense(input.shape, input.dtype).strides)
    fused = Pass(input.shape, walk, (Access(0, input.strides),)).simplified()
    digits = tuple(zip(fused.shape, fused.factors[0].strides, strict=True)) or ((1, 0),)
    lookup = Lookup(1, index.strides, digits, wrap=True)
    return Selection(index.shape, Access(0, (0,) * len(index.shape), (lookup,)))


def advanced(input: Layout, indices: Sequence[Layout | None]) -> Selection:
    """`input[indices]`, where None stands for a whole axis: index, index_put."""
    if not isinstance(indices, list | tuple):
        raise OperandError("indices", "must be a list of index tensors, one for each axis")
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given:
        raise OperandIndexError("indices", "needs at least one index tensor")
    if len(indices) > len(input.shape):
        raise OperandIndexError("indices", f"{len(indices)} are too many for input {input.shape}")
    shape: Shape = ()
    for axis, index in given.items():
        check_index(f"indices[{axis}]", index)
        shape = broadcast(f"indices[{axis}]", index.shape, "the indices before it", shape)
    adjacent = max(given) - min(given) == len(given) - 1
    return _block(input, given, shape, min(given) if adjacent else 0, wrap=True)


def at_least_1d(layout: Layout) -> Layout:
    return layout if layout.shape else layout._replace(shape=(1,), strides=(0,))


def as_vector(index: Layout) -> Layout:
    if len(index.shape) > 1:
        raise OperandError("index", f"{index.shape} has more than one axis; flatten it")
    return at_least_1d(index)


def axis_of(input: Layout, dim: int) -> int:
    rank = max(len(input.shape), 1)
    if type(dim) is not int:
        raise OperandError("dim", f"must be an int, not {type(dim).__name__}")
    if not -rank <= dim < rank:
        raise OperandIndexError("dim", f"{dim} is not between {-rank} and {rank - 1}")
    return dim % rank


def _block(input: Layout, given: dict[int, Layout], shape: Shape, at: int, wrap: bool) -> Selection:
    """The axes that are not indexed, with the indices' common `shape` put in at position `at`."""
    kept = [axis for axis in range(len(input.shape)) if axis not in given]

    def spliced(per_axis: Shape, middle: Shape) -> Shape:
        rest = tuple(per_axis[axis] for axis in kept)
        return rest[:at] + middle + rest[at:]

    lookups = []
    for slot, (axis, index) in enumerate(given.items(), start=1):
        # As in PyTorch, slices of no elements may be taken from an empty axis, but not by `index`.
        if 0 not in (shape if wrap else spliced(input.shape, shape)):
            _check_selectable(input, axis)
        strides = spliced((0,) * len(input.shape), strides_over(index, len(shape)))
        lookups.append(Lookup(slot, strides, ((input.shape[axis], input.strides[axis]),), wrap))
    access = Access(0, spliced(input.strides, (0,) * len(shape)), tuple(lookups))
    return Selection(spliced(input.shape, shape), access)


def check_index(name: str, index: Layout) -> None:
    if index.dtype not in ("i32", "i64"):
        raise OperandError(name, f"dtype {index.dtype} cannot index; use i32 or i64")
    if index.neg:
        raise OperandError(name, "is a negative view; call resolve_neg() on it")


def _check_selectable(input: Layout, axis: int) -> None:
    if input.shape[axis] == 0:
        raise OperandIndexError("index", f"axis {axis} of input {input.shape} is empty")
