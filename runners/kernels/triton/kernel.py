# mypy: ignore-errors
"""The one kernel: each program runs one tile of a pass, as a `Plan` describes it.

Parts of the plan are handed to functions and never assigned to a name, since an assignment would
turn the constants in them into run-time values. In Triton 3.6, `len` fails on those with strings.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from runners.kernels.triton.arithmetic import chosen, combined
from runners.kernels.triton.atomics import add_histogram, any_of, combine_shared
from runners.kernels.triton.evaluation import value_of
from runners.kernels.triton.ledger import claim, standing
from runners.kernels.triton.memory import (
    along,
    divide,
    follow,
    levels_of,
    load,
    locate,
    prefetch,
    store,
)
from runners.kernels.triton.rows import run_rows


@triton.jit
def run_pass(pointers, plan):
    if plan.chained:
        gdc_wait()
        gdc_launch_dependents()
    rank: tl.constexpr = len(plan.dimensions)
    remaining = tl.program_id(0)
    tiles = ()
    levels = ()
    inside = ()
    for i in tl.static_range(rank - 1, -1, -1):
        tile = remaining
        if i > 0:
            remaining = divide(tile, plan.dimensions[i].by_tiles)
            tile -= remaining * plan.dimensions[i].tiles
        points = tile * plan.dimensions[i].block + tl.arange(0, plan.dimensions[i].block)
        points = along(points, plan.dimensions[i].place, rank)
        tiles = (tile,) + tiles  # noqa: RUF005 (Triton cannot unpack into a tuple)
        levels = (levels_of(points, plan.dimensions[i]),) + levels  # noqa: RUF005
        inside = (points < plan.dimensions[i].points,) + inside  # noqa: RUF005

    if plan.rows.__len__() > 0:
        run_rows(pointers, plan, tiles[plan.rows.dimension], levels, inside)
    elif plan.ragged:
        # A mask that can change inside a vector forbids vectors, so only the last tile gets one.
        if tl.program_id(0) < plan.dimensions[0].tiles - 1:
            _run_tile(pointers, plan, levels, (tl.full(inside[0].shape, 1, tl.int1),))
        else:
            _run_tile(pointers, plan, levels, inside)
    else:
        _run_tile(pointers, plan, levels, inside)


@triton.jit
def _run_tile(pointers, plan, levels, inside):
    offsets, mask, in_range = locate(pointers, plan.target, levels, inside, plan.wide)
    if plan.prefetch:
        leading = levels[len(levels) - 1][0] % plan.prefetch == 0
        prefetch(pointers[plan.target.walk.slot], offsets, mask & leading, plan.target.is_complex)
    for i in tl.static_range(len(inside)):
        mask &= inside[i]

    if plan.turn == "claim":
        claim(pointers, plan.ledger, offsets, mask, levels, inside, plan.wide)
    elif plan.turn == "":
        in_range &= _write(pointers, plan, offsets, mask, levels, inside)
    else:
        mine, followed, places = standing(
            pointers, plan.ledger, levels, inside, plan.wide, plan.turn
        )
        if plan.turn == "lead":
            in_range &= _lead(pointers, plan, offsets, mask, mine, followed, places, levels, inside)
        elif any_of(mine):
            _follow(pointers, plan, places, mask, mine, levels, inside)
    # Last, because the assertion ends in a barrier. The masks have kept every access in bounds.
    if plan.indexed:
        tl.device_assert(in_range, "index out of range")


@triton.jit
def _write(pointers, plan, offsets, mask, levels, inside):
    base = pointers[plan.target.walk.slot]
    everywhere = along(tl.full((1,), 1, tl.int1), 0, len(levels))
    value, valid = value_of(pointers, plan, everywhere, levels, inside)
    offsets, mask = tl.broadcast(offsets, mask & valid)
    if plan.bins:
        first = follow(plan.target.walk, levels, inside, plan.wide)[0]
        add_histogram(
            base, first, plan.target.indices[0], offsets, mask, value, plan.bins, plan.gradual
        )
    else:
        value = [tl.broadcast_to(part, mask.shape) for part in value]
        if plan.combine == "set":
            store(base, offsets, mask, value)
        elif plan.shared:
            combine_shared(base, offsets, mask, value, plan.combine, plan.gradual)
        else:
            old = load(base, offsets, mask, plan.target.walk.order, plan.target.is_complex)
            store(base, offsets, mask, combined(old, value, plan.combine))
    return valid


@triton.jit
def _follow(pointers, plan, places, mask, mine, levels, inside):
    partials = pointers[plan.ledger.columns.slot]
    value, valid = value_of(pointers, plan, mine, levels, inside)
    places, mask = tl.broadcast(places, mask & mine & valid)
    value = [tl.broadcast_to(part, mask.shape).to(partials.dtype.element_ty) for part in value]
    if plan.turn == "second":
        store(partials, places, mask, value)
    else:
        combine_shared(partials, places, mask, value, plan.combine, plan.gradual)


@triton.jit
def _lead(pointers, plan, offsets, mask, mine, followed, places, levels, inside):
    base, partials = pointers[plan.target.walk.slot], pointers[plan.ledger.columns.slot]
    value, valid = value_of(pointers, plan, mine, levels, inside)
    places, mask = tl.broadcast(places, mask & mine & valid)
    value = [tl.broadcast_to(part, mask.shape).to(partials.dtype.element_ty) for part in value]
    old = load(base, offsets, mask, plan.target.walk.order, plan.target.is_complex)
    rest = load(partials, places, mask & followed, plan.target.walk.order, plan.target.is_complex)
    value = chosen(followed, combined(rest, value, plan.combine), value)
    store(base, offsets, mask, combined(old, value, plan.combine))
    return valid
