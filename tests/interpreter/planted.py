"""Kernels with and without planted bugs. As a script, prints what the checks say of each."""

import json
from functools import partial

import torch
import triton
import triton.language as tl

from runners.worker.interpreter import check_guarded


@triton.jit
def double(x, out, n, block: tl.constexpr, mask_load: tl.constexpr, mask_store: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    value = tl.load(x + at, at < n if mask_load else None)  # the load
    tl.store(out + at, value * 2, at < n if mask_store else None)  # the store


@triton.jit
def fill(out, n, block: tl.constexpr):
    """Each program writes two blocks, and counts on the next one to overwrite the second."""
    at = tl.program_id(0) * block + tl.arange(0, 2 * block)
    tl.store(out + at, tl.program_id(0), at < n)


@triton.jit
def total(x, out, lock, how: tl.constexpr):
    value = tl.load(x + tl.program_id(0))
    if how == "zeroed_by_first" and tl.program_id(0) == 0:
        tl.store(out, 0)
    if how == "locked":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    if how == "plain" or how == "locked":
        tl.store(out, tl.load(out) + value)
    else:
        tl.atomic_add(out, value)
    if how == "locked":
        tl.atomic_xchg(lock, 0)


@triton.jit
def scatter(x, index, out):
    tl.store(out + tl.load(index + tl.program_id(0)), tl.load(x + tl.program_id(0)))


@triton.autotune(
    [triton.Config({"block": block}) for block in (8, 32, 16)], key=["n"], restore_value=["x"]
)
@triton.jit
def increment(x, n, block: tl.constexpr, limit: tl.constexpr):
    """Right only while a block is at most `limit`."""
    lane = tl.arange(0, block)
    for start in range(0, n, block):
        mask = (start + lane < n) & (lane < limit)
        tl.store(x + start + lane, tl.load(x + start + lane, mask) + 1, mask)


@triton.jit
def assembly(x):
    value = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.int32, True, 1)
    tl.store(x, value)


@triton.jit
def add_to(x, out):
    tl.atomic_add(out, tl.load(x + tl.program_id(0)))


@triton.jit
def handed_over(x, slots, count, out, how: tl.constexpr):
    """Each program leaves its value in a slot, and the last to finish adds them up."""
    me, lanes = tl.program_id(0), tl.arange(0, 4)
    if how == "relaxed":
        tl.atomic_store(slots + me, tl.load(x + me), sem="relaxed")
        tl.atomic_store(out, tl.sum(tl.atomic_load(slots + lanes, sem="relaxed")), sem="relaxed")
    elif how == "stray":
        tl.atomic_store(slots + me + 1, tl.load(x + me))
    else:
        tl.store(slots + me, tl.load(x + me))
        tl.atomic_store(count + me, 1, sem="release" if how == "released" else "relaxed")
        ready = tl.atomic_load(count + lanes, sem="acquire")
        tl.atomic_store(out, tl.sum(tl.load(slots + lanes, ready == 1, 0)), sem="relaxed")


@triton.jit
def through_table(table, out, n, nested: tl.constexpr, typed: tl.constexpr):
    if nested:
        table = tl.load(table).to(tl.pointer_type(tl.int64))
    if typed:
        row = tl.load(table.to(tl.pointer_type(tl.pointer_type(tl.float32))) + tl.program_id(0))
    else:
        row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    lanes = tl.arange(0, 8)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(row + lanes, lanes < n, 0)))


def verdict(got, expected):
    return None if torch.equal(got, expected) else "wrong values"


def doubling(mask_load=True, mask_store=True, dtype=torch.float32):
    # A slice, so that the stray lanes fall inside the allocation and change no result.
    x, out = torch.arange(64, dtype=dtype)[:20], torch.empty(64, dtype=dtype)[:20]
    double[(3,)](x, out, 20, 8, mask_load, mask_store)
    return verdict(out, x * 2)


def filling():
    out = torch.empty(16, dtype=torch.int32)
    fill[(2,)](out, 16, 8)
    return verdict(out, torch.arange(16, dtype=torch.int32) // 8)


def summing(how):
    out = torch.zeros(1)
    total[(6,)](torch.ones(6), out, torch.zeros(1, dtype=torch.int32), how)
    return verdict(out, torch.tensor([6.0]))


def duplicate_writes():
    out = torch.zeros(1)
    scatter[(4,)](torch.arange(1.0, 5.0), torch.zeros(4, dtype=torch.int64), out)
    return None if out.item() in (1, 2, 3, 4) else "no candidate"


def incrementing(limit):
    x = torch.zeros(50)
    increment[(1,)](x, 50, limit=limit)
    return verdict(x, torch.ones(50))


def accumulating(start=0.0, configs=2, zeroed=True, **options):
    out = torch.full((1,), start if zeroed else 5.0)
    choices = [triton.Config({}, num_warps=2**n) for n in range(configs)]
    triton.autotune(choices, key=[], **options)(add_to)[(3,)](torch.ones(3), out)
    return verdict(out, torch.tensor([start + 3]))


def handing_over(how):
    out, count = torch.zeros(1), torch.zeros(4, dtype=torch.int32)
    handed_over[(4,)](torch.ones(4), torch.zeros(4), count, out, how)
    return verdict(out, torch.tensor([4.0]))


def pointing(n=5, nested=False, typed=False):
    rows, out = [torch.ones(5), torch.full((5,), 2.0)], torch.empty(2)
    table = torch.tensor([row.data_ptr() for row in rows])
    through_table[(2,)](
        torch.tensor([table.data_ptr()]) if nested else table, out, n, nested, typed
    )
    return verdict(out, torch.tensor([5.0, 10.0]))


def order_of_programs(seed):
    @triton.jit
    def note(counter, out):
        tl.store(out + tl.atomic_add(counter, 1), tl.program_id(0) * 4 + tl.program_id(1))

    out = torch.full((12,), -1)
    check_guarded(seed, lambda: note[(3, 4)](torch.zeros(1, dtype=torch.int32), out))
    return out.tolist()


ATTEMPTS = {
    "masked": doubling,
    "unmasked_load": lambda: doubling(mask_load=False),
    "unmasked_store": lambda: doubling(mask_store=False),
    "bf16": lambda: doubling(dtype=torch.bfloat16),
    "bf16_unmasked": lambda: doubling(mask_store=False, dtype=torch.bfloat16),
    "order": filling,
    "plain_sum": lambda: summing("plain"),
    "atomic_sum": lambda: summing("atomic"),
    "locked_sum": lambda: summing("locked"),
    "zeroed_by_first": lambda: summing("zeroed_by_first"),
    "duplicate_writes": duplicate_writes,
    "tuned": lambda: incrementing(32),
    "second_config": lambda: incrementing(16),
    "unrestored": accumulating,
    "one_config": lambda: accumulating(configs=1),
    "restored": lambda: accumulating(1.0, restore_value=["out"]),
    "reset": lambda: accumulating(reset_to_zero=["out"]),
    "reset_by_hook": lambda: accumulating(pre_hook=lambda args, **_: args["out"].zero_()),
    "reset_loses_input": lambda: accumulating(1.0, reset_to_zero=["out"]),
    "counts_on_reset": lambda: accumulating(zeroed=False, reset_to_zero=["out"]),
    **{how: partial(handing_over, how) for how in ("relaxed", "released", "unreleased", "stray")},
    "table": pointing,
    "table_of_tables": lambda: pointing(nested=True),
    "typed_table": lambda: pointing(typed=True),
    "past_a_tables_row": lambda: pointing(6),
    "assembly": lambda: assembly[(1,)](torch.zeros(1, dtype=torch.int32)),
}


def outcome(attempt):
    try:
        return check_guarded(0, attempt)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    outcomes = {name: outcome(attempt) for name, attempt in ATTEMPTS.items()}
    print(json.dumps(outcomes | {"orders": [order_of_programs(seed) for seed in (1, 1, 2)]}))
