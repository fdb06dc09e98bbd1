# mypy: ignore-errors
"""Device code that runs a tile of a pass with reductions: see `row_tiling` and `sweeps`."""

import triton
import triton.language as tl

from runners.kernels.triton.arithmetic import product
from runners.kernels.triton.evaluation import evaluate
from runners.kernels.triton.folding import folded, joined, neutral, padded
from runners.kernels.triton.maths import binary, unary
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

    # Loops go there and back, so that each begins with what the last one left in the cache.
    turn = tl.maximum(longest - 1, 0) // span * span
    given = ((length.to(tl.int64),),)
    sweeps: tl.constexpr = plan.rows.sweeps.__len__()
    for s in tl.static_range(sweeps):
        totals = [neutral(node, plan.rows.plane) for node in plan.rows.sweeps[s].totals]
        for start in range(split * span, longest, leap):
            here, live = _at(plan, first, turn - start if s % 2 else start, length, levels, inside)
            totals = _taken(pointers, plan, plan.rows.sweeps[s], totals, given, here, live)
        given = _gathered(plan.rows.sweeps[s], totals, given, plan.dimensions[plan.rows.dimension])

    if plan.rows.stores_in_a_loop:
        for start in range(0, longest, span):
            here, live = _at(
                plan, first, turn - start if sweeps % 2 else start, length, levels, inside
            )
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
    live = tl.broadcast_to(repeats < plan.rows.repeats, points.shape)
    if not plan.rows.filled:
        live &= points < length
    moved = levels_of(first + points, plan.dimensions[plan.rows.dimension])
    return (
        _replaced(levels, plan.rows.dimension, moved),
        _replaced(inside, plan.rows.dimension, live),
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
    live, result = inside[plan.rows.dimension], ()
    for i in tl.static_range(len(totals)):
        total, value = totals[i], values[sweep.totals[i].args[0]]
        if len(sweep.totals[i].args) == 2:
            before = totals[sweep.totals[i].args[1] - len(values)]
            largest = result[sweep.totals[i].args[1] - len(values)][0]
            # So far there may be nothing but -inf, which adds 0 if anything larger is to come.
            largest = (tl.where(largest == float("-inf"), 0, largest),)
            total = product(total, _power(before, largest, sweep.totals[i].rough))
            value = _power(value, largest, sweep.totals[i].rough)
        value = padded(value, live, sweep.totals[i].op)
        value = folded(value, sweep.totals[i].op, plan.dimensions[0].place)
        result = result + (joined(total, value, sweep.totals[i].op),)  # noqa: RUF005
    if plan.indexed:
        tl.device_assert(valid, "index out of range")
    return result


@triton.jit
def _gathered(sweep, totals, given, dimension):
    """`given`, and then the totals of whole rows, from those of each thread."""
    body: tl.constexpr = sweep.expression.__len__()
    earlier: tl.constexpr = len(given)
    for i in tl.static_range(len(totals)):
        total = totals[i]
        if len(sweep.totals[i].args) == 2:
            own = totals[sweep.totals[i].args[1] - body]
            largest = given[earlier + sweep.totals[i].args[1] - body]
            total = product(total, _power(own, largest, False))
        given = given + (folded(total, sweep.totals[i].op, dimension.place),)  # noqa: RUF005
    return given


@triton.jit
def _power(x, shift, rough: tl.constexpr):
    return unary("exp", binary("sub", x, shift, False), rough)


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
