"""The ops that write or combine at indices.

Each one's rule gives the selection of `input` that is updated, and the strides of `source` over it.
"""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any

from runners.ops import selections
from runners.ops.layout import DTYPES, Layout, Shape
from runners.ops.program import Access, Combine, Program
from runners.ops.rules import Builder, OperandError, padded, same_dtype, strides_over
from runners.ops.selections import Selection, at_least_1d

REDUCTIONS: dict[str, Combine] = {
    "sum": "add",
    "prod": "mul",
    "mean": "add",
    "amax": "max",
    "amin": "min",
}


Write = tuple[Selection, Shape]


def slices(input: Layout, dim: int, index: Layout, source: Layout) -> Write:
    selection = selections.slices(input, dim, selections.as_vector(index))
    if at_least_1d(source).shape != selection.shape:
        reason = f"shape {source.shape} is not {selection.shape}, a slice of input for each index"
        raise OperandError("source", reason)
    return selection, at_least_1d(source).strides


def slices_of_equal_rank(input: Layout, dim: int, index: Layout, source: Layout) -> Write:
    if len(source.shape) != len(input.shape) or (not input.shape and index.numel != 1):
        raise OperandError("source", f"{source.shape} needs as many axes as input {input.shape}")
    return slices(input, dim, index, source)


def leading(input: Layout, indices: Sequence[Layout | None], source: Layout) -> Write:
    selection = selections.advanced(input, indices)
    rank = len(selection.shape)
    extents = padded(source.shape, rank, 1)
    if len(extents) > rank or any(
        m not in (1, n) for m, n in zip(extents, selection.shape, strict=True)
    ):
        reason = f"{source.shape} does not broadcast to the indexed shape {selection.shape}"
        raise OperandError("source", reason)
    return selection, strides_over(source, rank)


def elements(input: Layout, dim: int, index: Layout, source: Layout) -> Write:
    selection = selections.elements(input, dim, index)
    source = at_least_1d(source)
    if index.numel and (
        len(source.shape) != len(selection.shape)
        or any(m < n for m, n in zip(source.shape, selection.shape, strict=True))
    ):
        raise OperandError("source", f"{source.shape} does not cover index {index.shape}")
    return selection, source.strides


def result(rule: Callable[..., Write], inputs: Mapping[str, Any]) -> Layout:
    return Layout.dense(inputs["input"].shape, inputs["input"].dtype)


def lower(
    rule: Callable[..., Write],
    inputs: Mapping[str, Any],
    named: Mapping[str, Any],
    reduce: str | None,
    precise: bool,
) -> Program:
    input, *rest = inputs.values()
    build = Builder(input, *rest)
    source, dtype, rank = len(build.slots) - 1, input.dtype, len(input.shape)
    if reduce is not None and reduce not in REDUCTIONS:
        raise OperandError("reduce", f"{reduce!r} is not one of {', '.join(REDUCTIONS)}")
    if reduce in ("amax", "amin") and DTYPES[dtype].kind == "complex":
        raise OperandError("reduce", f"{reduce} needs an order, and {dtype} has none")
    if reduce == "mean" and DTYPES[dtype].size == 1:
        raise OperandError("reduce", f"a mean would overflow in {dtype}; convert it to i32")
    if "out" in named:
        slot = build.output(named["out"], result(rule, inputs))
        build.emit(input.shape, build.whole(slot, rank), build.whole(0, rank))
    else:
        slot = build.writable("input", 0)
    (shape, target), source_strides = rule(build.slots[slot], *rest)
    same_dtype("source", build.slots[source], dtype)
    if 0 in shape:
        return build.program(slot)
    written, combine = slot, REDUCTIONS[reduce] if reduce else "set"
    if reduce and DTYPES[dtype].size == 1:
        # No kernel combines single bytes, so they are combined as i32 and cast back.
        written, source = (_widened(build, each) for each in (slot, source))
        (shape, target), source_strides = rule(
            build.slots[written], *rest[:-1], build.slots[source]
        )
    target = target._replace(slot=written)
    if not (include_self := bool(named.get("include_self", True))):
        start = build.constant(_identity(combine, dtype), build.slots[written].dtype, len(shape))
        build.emit(shape, target, start)
    build.emit(shape, target, Access(source, source_strides), combine=combine, precise=precise)
    if reduce == "mean":
        dim = selections.axis_of(input, named["dim"])
        _divide_by_counts(build, shape, target, dim, include_self)
    if written != slot:
        build.convert(slot, written)
    return build.program(slot)


def _widened(build: Builder, slot: int) -> int:
    wide = build.extra(Layout.dense(build.slots[slot].shape, "i32"))
    build.convert(wide, slot)
    return wide


def _identity(combine: Combine, dtype: str) -> float:
    if combine in ("add", "mul"):
        return int(combine == "mul")
    if DTYPES[dtype].size == 1:
        return 0 if combine == "max" else 255
    if DTYPES[dtype].kind == "int":
        lowest = -(1 << 8 * DTYPES[dtype].size - 1)
        return lowest if combine == "max" else ~lowest
    return -inf if combine == "max" else inf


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
