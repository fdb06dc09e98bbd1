"""The algebra of fusion: putting one pass's factors in the place of another's read of its result.

Nothing here knows about aliasing or about other readers; `fusion` decides what is safe.
"""

from collections.abc import Callable
from typing import NamedTuple

from runners.ops.byteset import Box
from runners.ops.layout import Shape
from runners.ops.program import Access, Pass


class Piece(NamedTuple):
    """An axis of the fused pass. One step on it is a whole number of steps on an axis of each."""

    extent: int
    consumer: tuple[int, int]
    producer: tuple[int, int]
    """Each is an axis and that number."""


def substitute(producer: Pass, consumer: Pass, position: int) -> Pass | None:
    """`consumer` with its factor at `position` computed as `producer` would, if one pass can."""
    read = consumer.factors[position]
    most = 2 if consumer.combine in ("set", "add") else 1
    if producer.combine != "set" or len(producer.factors) + len(consumer.factors) - 1 > most:
        return None
    if producer.target.lookups or read.lookups:
        return None
    # Reading only a part would leave some of the producer's indices unchecked.
    if _elements(producer.shape, producer.target) != _elements(consumer.shape, read):
        return None
    pieces = _common_axes(producer, consumer.shape, read.strides)
    if pieces is None:
        return None
    shape = tuple(piece.extent for piece in pieces)
    fused = consumer.restride(shape, _along([piece.consumer for piece in pieces]))
    inlined = producer.restride(shape, _along([piece.producer for piece in pieces])).factors
    inlined = tuple(
        factor._replace(conj=factor.conj != read.conj, neg=factor.neg != (read.neg and nth == 0))
        for nth, factor in enumerate(inlined)
    )
    factors = (*fused.factors[:position], *inlined, *fused.factors[position + 1 :])
    return fused._replace(factors=factors).simplified()


def in_pairs(step: Pass, complex_slot: Callable[[int], int]) -> Pass | None:
    """A pass that moves or adds real numbers, as one over complex numbers, if they come in pairs.

    This is what lets a chain fuse across `view_as_real` and `view_as_complex`.
    """
    if len(step.factors) > 1 or step.combine not in ("set", "add"):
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
            slot=complex_slot(access.slot),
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


def _elements(shape: Shape, access: Access) -> Box:
    return Box.of(access.offset, 1, zip(shape, access.strides, strict=True))


def _along(steps: list[tuple[int, int]]) -> Callable[[Shape], Shape]:
    return lambda strides: tuple(strides[axis] * count if count else 0 for axis, count in steps)


def _common_axes(producer: Pass, shape: Shape, strides: Shape) -> list[Piece] | None:
    """Splits the axes of a read until each piece stays on one of the producer's axes."""
    written = producer.target.strides
    furthest = [0] * len(written)
    pieces = []
    for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True)):
        if stride == 0:
            pieces.append(Piece(extent, (axis, 1), (0, 0)))
            continue
        done = 1
        while done < extent:
            distance, left = stride * done, extent // done
            fits = [(s, at) for at, s in enumerate(written) if distance % s == 0]
            if not fits:
                return None
            unit, at = max(fits)
            count = distance // unit
            taken = min(left, producer.shape[at] // count)
            furthest[at] += (taken - 1) * count
            if taken < 2 or left % taken or furthest[at] >= producer.shape[at]:
                return None
            pieces.append(Piece(taken, (axis, done), (at, count)))
            done *= taken
    return pieces
