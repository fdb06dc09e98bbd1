"""The ops that write or combine at indices.

Each is a `Rule` that says which elements of `input` are updated, and from which of `source`.
`lower_in_place` and `lower_out_of_place` turn any rule into a program.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

from runners.layout import DTYPES, Layout, Shape
from runners.ops import selections
from runners.ops.rules import Builder, OperandError, padded, same_dtype, strides_over
from runners.ops.selections import Selection, at_least_1d
from runners.program import Access, Combine, Program

REDUCTIONS: dict[str, Combine] = {
    "sum": "add",
    "prod": "mul",
    "mean": "add",
    "amax": "max",
    "amin": "min",
}


class Update(NamedTuple):
    selection: Selection
    source_strides: Shape
    combine: Combine = "set"
    include_self: bool = True
    mean_along: int | None = None


Rule = Callable[..., Update]


def index_copy(input: Layout, dim: int, index: Layout, source: Layout) -> Update:
    selection = selections.slices(input, dim, selections.as_vector(index))
    if at_least_1d(source).shape != selection.shape:
        reason = f"shape {source.shape} is not {selection.shape}, a slice of input for each index"
        raise OperandError("source", reason)
    return Update(selection, at_least_1d(source).strides)


def index_add(input: Layout, dim: int, index: Layout, source: Layout) -> Update:
    if len(source.shape) != len(input.shape) or (not input.shape and index.numel != 1):
        raise OperandError("source", f"{source.shape} needs as many axes as input {input.shape}")
    return index_copy(input, dim, index, source)._replace(combine="add")


def index_put(
    input: Layout, indices: Sequence[Layout | None], source: Layout, accumulate: bool
) -> Update:
    selection = selections.advanced(input, indices)
    rank = len(selection.shape)
    extents = padded(source.shape, rank, 1)
    if len(extents) > rank or any(
        m not in (1, n) for m, n in zip(extents, selection.shape, strict=True)
    ):
        reason = f"{source.shape} does not broadcast to the indexed shape {selection.shape}"
        raise OperandError("source", reason)
    return Update(selection, strides_over(source, rank), "add" if accumulate else "set")


def scatter(input: Layout, dim: int, index: Layout, source: Layout) -> Update:
    selection = selections.elements(input, dim, index)
    source = at_least_1d(source)
    if index.numel and (
        len(source.shape) != len(selection.shape)
        or any(m < n for m, n in zip(source.shape, selection.shape, strict=True))
    ):
        raise OperandError("source", f"{source.shape} does not cover index {index.shape}")
    return Update(selection, source.strides)


def scatter_add(input: Layout, dim: int, index: Layout, source: Layout) -> Update:
    return scatter(input, dim, index, source)._replace(combine="add")


def scatter_reduce(
    input: Layout, dim: int, index: Layout, source: Layout, reduce: str, include_self: bool
) -> Update:
    if reduce not in REDUCTIONS:
        raise OperandError("reduce", f"{reduce!r} is not one of {', '.join(REDUCTIONS)}")
    if reduce in ("amax", "amin") and DTYPES[input.dtype].kind == "complex":
        raise OperandError("reduce", f"{reduce} needs an order, and {input.dtype} has none")
    return scatter(input, dim, index, source)._replace(
        combine=REDUCTIONS[reduce],
        include_self=bool(include_self),
        mean_along=selections.axis_of(input, dim) if reduce == "mean" else None,
    )


def lower_in_place(rule: Rule, input: Layout, *rest: Any) -> Program:
    build = Builder(input, *_tensors(rest))
    source = len(build.slots) - 1
    return _write(build, rule(input, *rest), build.writable("input", 0), source)


def lower_out_of_place(rule: Rule, input: Layout, *rest_and_out: Any) -> Program:
    *rest, out = rest_and_out
    build = Builder(input, *_tensors(rest))
    source = len(build.slots) - 1
    result = build.output(out, input.shape, input.dtype)
    rank = len(input.shape)
    build.emit(input.shape, build.whole(result, rank), build.whole(0, rank))
    return _write(build, rule(build.slots[result], *rest), result, source)


def _tensors(arguments: Sequence[Any]) -> list[Layout]:
    found = []
    for argument in arguments:
        if isinstance(argument, Layout):
            found.append(argument)
        elif isinstance(argument, list | tuple):
            found += _tensors(argument)
    return found


def _write(build: Builder, update: Update, result: int, source: int) -> Program:
    dtype = build.slots[result].dtype
    same_dtype("source", build.slots[source], dtype)
    shape, target = update.selection.shape, update.selection.access._replace(slot=result)
    if 0 in shape:
        return build.program(result)
    if not update.include_self:
        build.emit(shape, target, build.constant(_identity(update, dtype), dtype, len(shape)))
    build.emit(shape, target, Access(source, update.source_strides), combine=update.combine)
    if update.mean_along is not None:
        _divide_by_counts(build, shape, target, update.mean_along, update.include_self)
    return build.program(result)


def _identity(update: Update, dtype: str) -> float:
    if update.combine in ("add", "mul"):
        return int(update.combine == "mul")
    if DTYPES[dtype].kind == "int":
        lowest = -(1 << 8 * DTYPES[dtype].size - 1)
        return lowest if update.combine == "max" else ~lowest
    return -inf if update.combine == "max" else inf


def _divide_by_counts(
    build: Builder, shape: Shape, target: Access, dim: int, include_self: bool
) -> None:
    (lookup,) = target.lookups
    ((extent, stride),) = lookup.digits

    def along_dim(values: Shape, value: int) -> Shape:
        return (*values[:dim], value, *values[dim + 1 :])

    # Where the index is expanded, a whole row shares one count.
    distinct = tuple(n if s else 1 for n, s in zip(shape, lookup.strides, strict=True))
    distinct = along_dim(distinct, shape[dim])
    layout = Layout.dense(along_dim(distinct, extent), "i64")
    counts = build.whole(build.extra(layout), len(shape))
    build.emit(layout.shape, counts, build.constant(int(include_self), "i64", len(shape)))
    bins = lookup._replace(digits=((extent, counts.strides[dim]),))
    tally = Access(counts.slot, along_dim(counts.strides, 0), (bins,))
    build.emit(distinct, tally, build.constant(1, "i64", len(shape)), combine="add")
    sums = Access(target.slot, along_dim(target.strides, stride))
    build.emit(along_dim(shape, extent), sums, counts, combine="divide")
