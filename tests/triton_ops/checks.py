"""Runs the scenarios, random passes and bad indices through the kernel.

Run as a script under TRITON_INTERPRET=1, this checks them all and prints each one's outcome.
"""

import json
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import torch

from runners.kernels.triton import plan, row_tiling, splitting, tiling, widening
from runners.kernels.triton.pieces import pieces
from tests.triton_ops import fused
from tests.triton_ops.scenarios import NAMES, by_oracle, moved, rows, scenario


def as_if_large(name, points=0):
    """Scenarios are small, but most are for the paths that large passes take."""
    stack = ExitStack()
    if not name.startswith("small"):
        stack.enter_context(patch.object(tiling, "SMALL_PASS", 0))
        stack.enter_context(patch.object(splitting, "LARGE_PASS", 0))
        stack.enter_context(patch.object(row_tiling, "BRIEF_PASS", 0))
    if name == "cut":
        stack.enter_context(patch.object(splitting, "POINT_LIMIT", points // 20))
        stack.enter_context(patch.object(plan, "pieces", partial(pieces, limit=points // 20)))
    if name.startswith("banded"):
        stack.enter_context(patch.multiple(tiling, CACHED_BYTES=0, CACHED_BAND_BYTES=5000))
    if name.startswith("many"):
        stack.enter_context(patch.object(row_tiling, "MANY_RESULTS", 0))
    if name.startswith("looped"):
        stack.enter_context(patch.multiple(row_tiling, MOST_WARPS=2, LARGE_WARPS=2))
    if name.startswith("turns"):
        # With so few seats, updates must probe for theirs.
        limits = {"COPY_ALWAYS": 0, "COPY_FOR_EACH_UPDATE": 0, "SPARE_SEATS": 0}
        stack.enter_context(patch.multiple(widening, **limits, SEATS_FOR_EACH_UPDATE=1))
    return stack


def check(name, device):
    from runners.kernels.dispatch import Kernels
    from runners.kernels.triton.launch import compile_program
    from runners.triton_ops import KERNELS

    program, tensors, expected = scenario(name)
    tensors = [moved(tensor, device) for tensor in tensors]
    if name.startswith("wide_offsets"):
        # No tensor has the span that it claims, so only the compiler is told of it.
        compiled = compile_program(program)
        claimed = Kernels(lambda _: compiled, device).bind(rows(name.split("-")[1]).program)
        claimed(*tensors)
    else:
        with as_if_large(name):
            KERNELS.bind(program)(*tensors)
    torch.testing.assert_close(tensors[program.result].cpu(), expected, equal_nan=True)


def check_drawn(seed, points, device):
    from runners.triton_ops import KERNELS

    program, tensors, expected = by_oracle(*fused.drawn(seed, points))
    with as_if_large(["small", "many", "looped", "plain", "cut"][seed % 5], points):
        found = KERNELS.bind(program)(*(moved(tensor, device) for tensor in tensors))
    assert torch.equal(found.cpu(), expected), program


DRAWN = range(15)
BAD_INDICES = {"too_high": 30, "negative": -1, "wraps_in_32_bits": 2**32 + 1}


def misuse(op, bad, device):
    from runners import triton_ops

    table, index = torch.ones(30, 8, device=device), torch.tensor([3, bad], device=device)
    source = () if op == "index_select" else (torch.ones(2, 8, device=device),)
    getattr(triton_ops, op)(table, 0, index, *source).cpu()


def misuse_bags(index, starts, device):
    from runners import triton_ops

    index, starts = (torch.tensor(x, device=device) for x in (index, starts))
    triton_ops.embedding_bag(torch.ones(30, 8, device=device), index, starts)


BAD_BAGS = {
    "index": ([3, 30], [0]),
    "late_start": ([3, 4], [1, 2]),
    "falling": ([3, 4, 5], [0, 2, 1]),
    "past_the_end": ([3, 4], [0, 2**32 + 1]),
}


def _outcome(run, *arguments):
    from runners.worker.interpreter import guarded

    try:
        with guarded(seed=0):
            run(*arguments, "cpu")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "ok"


if __name__ == "__main__":
    outcomes = {name: _outcome(check, name) for name in NAMES}
    outcomes |= {f"drawn-{seed}": _outcome(check_drawn, seed, 3000) for seed in DRAWN}
    for op in ("index_select", "index_copy_", "index_add_"):
        outcomes |= {f"{op}-{kind}": _outcome(misuse, op, bad) for kind, bad in BAD_INDICES.items()}
    outcomes |= {f"bags-{kind}": _outcome(misuse_bags, *bad) for kind, bad in BAD_BAGS.items()}
    print(json.dumps(outcomes))
