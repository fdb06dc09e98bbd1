# mypy: ignore-errors
"""The one kernel: each program runs one tile of a pass, as a `Plan` describes it.

Parts of the plan are handed to functions and never assigned to a name, since an assignment would
turn the constants in them into run-time values.
"""

import triton
import triton.language as tl

from runners.kernels.triton.arithmetic import combined, product, signed
from runners.kernels.triton.atomics import add_histogram, add_paired, combine_shared
from runners.kernels.triton.memory import along, divide, follow, load, locate, prefetch, store


@triton.jit
def run_pass(pointers, plan):
    rank: tl.constexpr = len(plan.dimensions)
    remaining = tl.program_id(0)
    levels = ()
    inside = ()
    for i in tl.static_range(rank - 1, -1, -1):
        tile = remaining
        if i > 0:
            remaining = divide(tile, plan.dimensions[i].by_tiles)
            tile -= remaining * plan.dimensions[i].tiles
        passed = _levels(plan.dimensions[i], tile, rank)
        levels = (passed,) + levels  # noqa: RUF005 (Triton cannot unpack into a tuple)
        inside = (passed[0] < plan.dimensions[i].points,) + inside  # noqa: RUF005

    if plan.ragged:
        # A mask that can change inside a vector forbids vectors, so only the last tile gets one.
        if tl.program_id(0) < plan.dimensions[0].tiles - 1:
            _run_tile(pointers, plan, levels, (tl.full(inside[0].shape, 1, tl.int1),))
        else:
            _run_tile(pointers, plan, levels, inside)
    else:
        _run_tile(pointers, plan, levels, inside)


@triton.jit
def _levels(dimension, tile, rank: tl.constexpr):
    """For each point of the tile along a dimension, how many spans of each level it has passed."""
    points = along(tile * dimension.block + tl.arange(0, dimension.block), dimension.place, rank)
    passed = (points,)
    for i in tl.static_range(len(dimension.levels)):
        passed = passed + (divide(points, dimension.levels[i]),)  # noqa: RUF005
    return passed


@triton.jit
def _run_tile(pointers, plan, levels, inside):
    base = pointers[plan.target.walk.slot]
    offsets, mask, in_range = locate(pointers, plan.target, levels, inside, plan.wide)
    if plan.prefetch:
        leading = levels[len(levels) - 1][0] % plan.prefetch == 0
        prefetch(base, offsets, mask & leading, plan.target.is_complex)

    value, valid = _read(pointers, plan.factors[0], levels, inside, plan.wide)
    in_range &= valid
    if len(plan.factors) == 2:
        second, valid = _read(pointers, plan.factors[1], levels, inside, plan.wide)
        value = product(value, second)
        in_range &= valid

    mask &= in_range
    for i in tl.static_range(len(inside)):
        mask &= inside[i]
    offsets, mask = tl.broadcast(offsets, mask)
    if plan.bins:
        first = follow(plan.target.walk, levels, inside, plan.wide)[0]
        step = plan.target.indices[0].digits[0].step
        add_histogram(base, first, step, offsets, mask, value, plan.bins)
    else:
        value = [tl.broadcast_to(part, mask.shape) for part in value]
        _write(base, offsets, mask, value, plan)
    # Last, because the assertion ends in a barrier. The masks have kept every access in bounds.
    if plan.indexed:
        tl.device_assert(in_range, "index out of range")


@triton.jit
def _read(pointers, factor, levels, inside, wide: tl.constexpr):
    offsets, mask, in_range = locate(pointers, factor, levels, inside, wide)
    value = load(pointers[factor.walk.slot], offsets, mask, factor.walk.order, factor.is_complex)
    return signed(value, factor.conj, factor.neg), in_range


@triton.jit
def _write(base, offsets, mask, value, plan):
    if plan.combine == "set":
        store(base, offsets, mask, value)
    elif plan.paired:
        add_paired(base, offsets, mask, value[0], plan.span)
    elif plan.shared:
        combine_shared(base, offsets, mask, value, plan.combine, plan.target.is_complex)
    else:
        old = load(base, offsets, mask, plan.target.walk.order, plan.target.is_complex)
        store(base, offsets, mask, combined(old, value, plan.combine))
