# mypy: ignore-errors
"""Device code by which updates of the same target find each other: see `widening`."""

import triton
import triton.language as tl

from runners.kernels.triton.atomics import any_of
from runners.kernels.triton.memory import follow

# 2^64 over the square of the golden ratio, which spreads evenly spaced targets evenly.
_SCRAMBLE = tl.constexpr(0x61C8_8646_80B5_83EB)


@triton.jit
def claim(pointers, ledger, targets, pending, levels, inside, wide: tl.constexpr):
    """Seats each update with the others of its target. An empty seat holds -1."""
    base = pointers[ledger.updates.slot]
    update, present = follow(ledger.updates, levels, inside, wide)
    targets, pending = tl.broadcast(targets.to(tl.int64), pending)
    seat = ((targets * _SCRAMBLE).to(tl.uint64) >> 33).to(tl.int64) * ledger.seats >> 31
    follows = tl.zeros(pending.shape, tl.int1)
    while any_of(pending):
        # The swap takes no mask. Idle lanes expect what no seat holds.
        expected = tl.where(pending, -1, -2).to(tl.int64)
        found = tl.atomic_cas(base + seat, expected, targets, sem="relaxed")
        follows |= pending & (found == targets)
        pending &= (found != targets) & (found != -1)
        seat += pending.to(tl.int64)
        seat = tl.where(seat == ledger.seats, 0, seat)
    update, seat = tl.broadcast(update, seat)
    tl.store(base + ledger.seats + seat, update, follows)
    tl.store(base + 2 * ledger.seats + update, 2 * seat + follows.to(tl.int64), present)


@triton.jit
def standing(pointers, ledger, levels, inside, wide: tl.constexpr, turn: tl.constexpr):
    """Whose turn it is, whose target has a partial result, and the offsets of that result."""
    base = pointers[ledger.updates.slot]
    update, present = follow(ledger.updates, levels, inside, wide)
    entry = tl.load(base + 2 * ledger.seats + update, present, other=0)
    second = tl.load(base + ledger.seats + (entry >> 1), present, other=-1).to(update.dtype)
    if turn == "lead":
        mine = entry & 1 == 0
    elif turn == "second":
        mine = second == update
    else:
        mine = (entry & 1 == 1) & (second != update)
    columns = follow(ledger.columns, levels, inside, wide)[0]
    return mine & present, second >= 0, second * ledger.spacing + columns
