# mypy: ignore-errors
"""Device code that runs a tile of a pass with reductions: see `row_tiling` and `sweeps`."""

import triton
import triton.language as tl

from runners.kernels.triton.evaluation import evaluate
from runners.kernels.triton.folding import folded, joined, neutral, padded
from runners.kernels.triton.memory import along, follow, levels_of, store


@triton.jit
def run_rows(pointers, plan, split, levels, inside):
    """`split` is this program's number among those that share its rows."""
    span: tl.constexpr = plan.dimensions[0].block * plan.dimensions[plan.rows.dimension].block
    leap = plan.dimensions[plan.rows.dimension].tiles * span
    if len(plan.rows.segments) > 0:
        first, length = _segment(pointers, plan, plan.rows.segments, levels, inside)
        longest = tl.max(length)
    else:
        longest = plan.dimensions[plan.rows.dimension].points
        first, length = tl.zeros((), tl.int32), longest

    given = ((length.to(tl.int64),),)
    for s in tl.static_range(tl.constexpr(plan.rows.sweeps.__len__())):
        totals = [neutral(node, plan.rows.plane) for node in plan.rows.sweeps[s].totals]
        for start in range(split * span, longest, leap):
            here, live = _at(plan, first, start, length, levels, inside)
            totals = _taken(pointers, plan, plan.rows.sweeps[s], totals, given, here, live)
        for i in tl.static_range(len(totals)):
            total = folded(
                totals[i],
                plan.rows.sweeps[s].totals[i].op,
                plan.dimensions[plan.rows.dimension].place,
            )
            given = given + (total,)  # noqa: RUF005 (Triton cannot unpack into a tuple)

    if plan.rows.stores_in_a_loop:
        for start in range(0, longest, span):
            here, live = _at(plan, first, start, length, levels, inside)
            _store(pointers, plan, 0, given, here, live)
    else:
        here, live = _at(plan, first, 0, length, levels, inside)
        _store(pointers, plan, split * plan.rows.spacing, given, here, live)


@triton.jit
def _segment(pointers, plan, segments, levels, inside):
    """The first entry of each row, and how many it has."""
    entries = plan.dimensions[plan.rows.dimension].points
    offsets, present = follow(segments.starts, levels, inside, plan.wide)
    row, exists = follow(segments.row, levels, inside, plan.wide)
    addresses, present = tl.broadcast(pointers[segments.starts.slot] + offsets, present & exists)
    start = tl.load(addresses, present, other=0)
    stop = tl.load(addresses + segments.onward, present & (row < segments.last), other=entries)
    valid = (start >= 0) & (start <= stop) & (stop <= entries) & ((row > 0) | (start == 0))
    tl.device_assert(valid, "offsets do not rise from 0 to the number of indices")
    return start.to(tl.int32), tl.where(valid & present, stop - start, 0).to(tl.int32)


@triton.jit
def _at(plan, first, start, length, levels, inside):
    """The tile's levels and masks, moved to the span of its rows that begins at `start`."""
    rank: tl.constexpr = len(levels)
    repeats = along(tl.arange(0, plan.dimensions[0].block), plan.dimensions[0].place, rank)
    lanes = start + tl.arange(0, plan.dimensions[plan.rows.dimension].block)
    points = repeats * plan.rows.leap + along(
        lanes, plan.dimensions[plan.rows.dimension].place, rank
    )
    moved = levels_of(first + points, plan.dimensions[plan.rows.dimension])
    return (
        _replaced(levels, plan.rows.dimension, moved),
        _replaced(inside, plan.rows.dimension, points < length),
    )


@triton.jit
def _replaced(items, at: tl.constexpr, new):
    result = ()
    for i in tl.static_range(len(items)):
        result = result + (new if i == at else items[i],)  # noqa: RUF005
    return result


@triton.jit
def _values(pointers, plan, nodes, given, levels, inside):
    everywhere = tl.full([1] * len(levels), 1, tl.int1)
    return evaluate(pointers, plan, nodes, given, everywhere, levels, inside)


@triton.jit
def _taken(pointers, plan, sweep, totals, given, levels, inside):
    """The totals, with one more span in them."""
    values, valid = _values(pointers, plan, sweep.expression, given, levels, inside)
    result = ()
    for i in tl.static_range(len(totals)):
        value = padded(
            values[sweep.totals[i].args[0]], inside[plan.rows.dimension], sweep.totals[i].op
        )
        value = folded(value, sweep.totals[i].op, plan.dimensions[0].place)
        result = result + (joined(totals[i], value, sweep.totals[i].op),)  # noqa: RUF005
    if plan.indexed:
        tl.device_assert(valid, "index out of range")
    return result


@triton.jit
def _store(pointers, plan, shift, given, levels, inside):
    values, valid = _values(pointers, plan, plan.expression, given, levels, inside)
    offsets, mask = follow(plan.target.walk, levels, inside, plan.wide)
    value = [tl.broadcast_to(part, offsets.shape) for part in values[len(values) - 1]]
    store(
        pointers[plan.target.walk.slot],
        tl.permute(offsets + shift, plan.target.walk.order),
        tl.permute(mask, plan.target.walk.order),
        [tl.permute(part, plan.target.walk.order) for part in value],
    )
    if plan.indexed:
        tl.device_assert(valid, "index out of range")
