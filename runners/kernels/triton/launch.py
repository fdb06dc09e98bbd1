"""Turns a program into launches of the kernel."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from runners._native import Launches
from runners.kernels.dispatch import Compiled
from runners.kernels.triton.build import Variant, build, numbers_of, slots_of, variant_of
from runners.kernels.triton.kernel import run_pass
from runners.kernels.triton.locality import WARP
from runners.kernels.triton.parameters import INTERPRETED, Plan
from runners.kernels.triton.plan import schedule
from runners.ops.program import Program
from runners.ops.symbols import evaluated

CHAINS_FROM = (9, 0)
"""The first GPUs with programmatic dependent launch."""


class Launch(NamedTuple):
    """A launch as the extension makes it. The last two fields may hold symbols."""

    function: int
    threads: int
    shared_bytes: int
    early: bool
    """Whether it starts, and waits on the device, while the one before it ends."""
    slots: list[int]
    programs: int
    numbers: tuple[int, ...]


def compile_program(program: Program) -> Compiled:
    """Launches for the current device, which go to whichever of its streams is current then."""
    scratch, slots, plans = schedule(program)
    if INTERPRETED:
        return Compiled(partial(_interpret, evaluated(plans)), scratch)
    device = torch.cuda.current_device()
    chained = len(plans) > 1 and torch.cuda.get_device_capability(device) >= CHAINS_FROM
    launches = []
    for at, plan in enumerate(plans):
        kernel = _loaded(variant_of(plan._replace(chained=tl.constexpr(chained)), slots), device)
        early = chained and at > 0
        launches.append(Launch(*kernel, early, slots_of(plan), plan.programs, numbers_of(plan)))
    return Compiled(Launches(launches, device), scratch)


@cache
def _loaded(variant: Variant, device: int) -> tuple[int, int, int]:
    """A kernel's handle, threads and shared memory. It stays loaded for good."""
    kernel = build(variant)
    shared = kernel.metadata.shared
    load = triton.runtime.driver.active.utils.load_binary
    return load(kernel.name, kernel.kernel, shared, device)[1], WARP * variant.warps, shared


def _interpret(plans: list[Plan], tensors: Sequence[torch.Tensor]) -> None:
    pointers = tuple(map(_as_real, tensors))
    for plan in plans:
        run_pass[(plan.programs,)](pointers, plan)


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's memory as Triton takes it: real numbers, with no lazy conjugation."""
    if not tensor.is_complex():
        return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor
    tensor = torch._neg_view(tensor) if tensor.is_neg() else tensor
    return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
