"""The algebra of fusion: putting one pass's expression where another reads its result.

Nothing here knows about aliasing, other readers or cost: `fusion` decides what is safe and pays.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

from runners.kernels.regions.coordinates import Correspondence, correspondence
from runners.ops.expression import COMPARISONS, held
from runners.ops.formula import Formula
from runners.ops.layout import DTYPES, Layout, Shape
from runners.ops.program import Access, Pass, Window


class Typed(NamedTuple):
    step: Pass
    dtype: str
    """Its target's."""


def substitute(producer: Typed, consumer: Typed, read: Access) -> Pass | None:
    """`consumer` with the factors placed as `read` computed as `producer` would, if a pass can."""
    source, reader, seen = producer.step, consumer.step, read
    if source.combine != "set" or source.target.lookups or read.lookups:
        return None
    if source.segments or reader.segments or reader.combine == "divide":
        return None
    if source.reduced:
        if read.windows or reader.combine != "set" or reader.target.lookups or reader.is_shared:
            return None
        if gives_one_value_a_row(source):
            if (spread := _at_each_point_of_a_row(source, reader, read)) is None:
                return None
            source, reader, seen = spread
    common = correspondence(source.shape, source.target, reader.shape, seen)
    if common is None or not _keeps_rows_and_indices(source, reader, common):
        return None
    outer = reader.restride(common.shape, common.of_consumer)
    fenced = [w._replace(strides=common.of_consumer(w.strides)) for w in read.windows]
    inner = _moved(source, common, fenced)
    if inner is None or not all(map(_is_on_one_axis, _windows(outer))):
        return None
    if inner.reduced and outer.reduced and inner.reduced != outer.reduced:
        return None
    formula = Formula()
    rounded = _needs_rounding(producer.dtype, consumer, read)
    value = formula.replay(inner, producer.dtype)
    value = formula.cast(value, producer.dtype if rounded else held(producer.dtype))

    def load(position: int, dtype: str) -> int:
        factor = outer.factors[position]
        if not is_same_read(consumer.step.factors[position], read):
            return formula.load(factor, dtype)
        conjugated = formula.apply("conj", value) if factor.conj else value
        return formula.apply("neg", conjugated) if factor.neg else conjugated

    result, rows = formula.replay(outer, consumer.dtype, load), inner.reduced or outer.reduced
    fused = formula.finish(result, outer.shape, outer.target, consumer.dtype, outer.combine, rows)
    return fused._replace(precise=outer.precise).simplified()


def is_same_read(a: Access, b: Access) -> bool:
    return (a.slot, a.windows) == (b.slot, b.windows) and a.is_placed_as(b)


def reads_all(producer: Pass, shape: Shape, read: Access) -> bool:
    """Whether `read` takes every element that `producer` wrote."""
    kept = [at for at, stride in enumerate(producer.target.strides) if stride]
    extents = tuple(producer.shape[at] for at in kept)
    written = producer.target._replace(strides=tuple(producer.target.strides[at] for at in kept))
    common = None if read.windows else correspondence(extents, written, shape, read)
    return common is not None and all(common.covers(*axis) for axis in enumerate(extents))


def gives_one_value_a_row(step: Pass) -> bool:
    axes = zip(step.target.strides, step.row_axes, strict=True)
    return any(in_row and not stride for stride, in_row in axes)


def _at_each_point_of_a_row(
    source: Pass, reader: Pass, read: Access
) -> tuple[Pass, Pass, Access] | None:
    """A reduction and its reader, as if it stored its value once for each point of the row.

    The reader's broadcast axes then walk those copies. If it has none, it is given the row.
    """
    length = prod(n for n, in_row in zip(source.shape, source.reduced, strict=True) if in_row)
    if all(read.strides) and not reader.reduced:
        reader = reader.restride((*reader.shape, length), lambda strides: (*strides, 0))
        read = read._replace(strides=(*read.strides, 0))
    if (
        prod(n for n, stride in zip(reader.shape, read.strides, strict=True) if not stride)
        != length
    ):
        return None

    def spread(access: Access, shape: Shape) -> Access:
        axes = list(zip(shape, access.strides, strict=True))
        copies = Layout.dense([1 if stride else n for n, stride in axes], "i64").strides
        strides = tuple(s * length if s else c for (_, s), c in zip(axes, copies, strict=True))
        return access._replace(strides=strides, offset=access.offset * length)

    target = spread(source.target, source.shape)
    return source._replace(target=target), reader, spread(read, reader.shape)


def _keeps_rows_and_indices(source: Pass, reader: Pass, common: Correspondence) -> bool:
    """Whether each row is still walked once, and no index of the producer goes unchecked."""
    for axis, (extent, in_row) in enumerate(zip(source.shape, source.row_axes, strict=True)):
        needed = in_row or any(lookup.strides[axis] for lookup in source.lookups)
        if needed and not common.covers(axis, extent):
            return False
    if not source.reduced:
        return True
    # No row may be computed twice, and the target moves along all of a row or none of it.
    axes = zip(
        common.of_consumer(reader.target.strides), common.of_producer(source.reduced), strict=True
    )
    uniform = len({bool(move) for move, in_row in axes if in_row}) == 1
    return uniform and all(piece.producer[1] for piece in common.pieces)


def _moved(source: Pass, common: Correspondence, fences: list[Window]) -> Pass | None:
    """`source` over the axes of the fused pass, reading nothing outside the `fences`."""

    def from_origin(part: Any) -> Any:
        moves = zip(common.origin, part.strides, strict=True)
        return part._replace(offset=part.offset + sum(at * stride for at, stride in moves))

    def shifted(window: Window) -> Window:
        first = common.origin[window.axis]
        return Window(window.strides, window.start - first, window.stop - first)

    def clipped(window: Window) -> Window:
        extent = common.shape[window.axis]
        return Window(window.strides, max(window.start, 0), min(window.stop, extent))

    def fenced(factor: Access) -> Access:
        own = {window.axis: window for window in factor.windows}
        for fence in fences:
            _, start, stop = own.get(fence.axis, fence)
            own[fence.axis] = Window(fence.strides, max(start, fence.start), min(stop, fence.stop))
        return factor._replace(windows=tuple(own.values()))

    step = source.readdressed(from_origin).rewindowed(shifted)
    step = step.restride(common.shape, common.of_producer)
    if not all(map(_is_on_one_axis, [*_windows(step), *fences])):
        return None
    step = step.rewindowed(clipped)
    step = step._replace(factors=tuple(map(fenced, step.factors)))
    return step if all(window.start < window.stop for window in _windows(step)) else None


def _windows(step: Pass) -> list[Window]:
    return [*step.windows, *(window for factor in step.factors for window in factor.windows)]


def _is_on_one_axis(window: Window) -> bool:
    return [stride for stride in window.strides if stride] == [1]


def _needs_rounding(dtype: str, consumer: Typed, read: Access) -> bool:
    """A 16-bit float goes on unrounded into arithmetic. A comparison or a cast would show that."""
    if DTYPES[dtype].kind != "float":
        return True
    nodes, factors = consumer.step.expression, consumer.step.factors
    loads = {
        at
        for at, (op, _, args) in enumerate(nodes)
        if op == "load" and is_same_read(factors[args[0]], read)
    }
    exact = (node for node in nodes if node.op in ("cast", *COMPARISONS))
    is_cast = len(nodes) - 1 in loads and consumer.dtype != dtype
    return is_cast or any(loads.intersection(node.operands) for node in exact)


def in_pairs(step: Pass, complex_slot: Callable[[Access], int]) -> Pass | None:
    """A pass that moves or adds real numbers, as one over complex numbers, if they come in pairs.

    This is what lets a chain fuse across `view_as_real` and `view_as_complex`.
    """
    if step.expression or len(step.factors) > 1 or step.combine not in ("set", "add"):
        return None
    accesses = (step.target, *step.factors)
    lookups = step.lookups
    for axis, extent in enumerate(step.shape):
        adjacent = all(access.strides[axis] == 1 for access in accesses)
        if adjacent and extent % 2 == 0 and not any(k.strides[axis] for k in lookups):
            break
    else:
        return None
    distances = [stride for lookup in lookups for _, stride in lookup.digits]
    for access in accesses:
        distances += [access.offset, *access.strides[:axis], *access.strides[axis + 1 :]]
    if any(distance % 2 for distance in distances):
        return None

    def halved(access: Access) -> Access:
        return access._replace(
            slot=complex_slot(access),
            offset=access.offset // 2,
            strides=tuple(1 if at == axis else s // 2 for at, s in enumerate(access.strides)),
            lookups=tuple(
                lookup._replace(digits=tuple((n, s // 2) for n, s in lookup.digits))
                for lookup in access.lookups
            ),
        )

    shape = (*step.shape[:axis], extent // 2, *step.shape[axis + 1 :])
    target, factor = map(halved, accesses)
    return step._replace(shape=shape, target=target, factors=(factor,)).simplified()
