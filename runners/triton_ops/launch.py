"""Turns a program into a function that launches its passes."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
import triton

from runners.layout import Layout
from runners.program import Program
from runners.triton_ops.build import Variant, build, variant_of
from runners.triton_ops.kernel import run_pass
from runners.triton_ops.plan import Plan, encode
from runners.triton_ops.tiling import pieces, tile

Launch = Callable[[Sequence[torch.Tensor]], None]

INTERPRETED: bool = triton.knobs.runtime.interpret


def plans(program: Program) -> Iterator[tuple[Plan, int]]:
    """The plan and the number of warps of each launch that the program takes."""
    slots = program.slots
    for step in program.passes:
        for piece in pieces(step):
            tiling = tile(piece, slots)
            yield encode(piece, tiling, slots), tiling.warps


def compile_program(program: Program) -> Launch:
    """A function that runs the program on the tensors of its slots, on their current stream."""
    launches = list(plans(program))
    if INTERPRETED:
        return _interpreted([plan for plan, _ in launches])
    return _direct(launches, program.slots)


def _direct(launches: list[tuple[Plan, int]], slots: Sequence[Layout]) -> Launch:
    """Calls the compiled kernels' launchers: `kernel[grid](...)` would inspect every argument anew,
    at several times the cost of a whole PyTorch call."""
    by_device: dict[int, list[tuple[Any, ...]]] = {}
    address = torch.Tensor.data_ptr
    current_device = torch._C._cuda_getDevice
    current_stream = torch._C._cuda_getCurrentRawStream

    def load(device: int) -> list[tuple[Any, ...]]:
        by_device[device] = [
            (*_loaded(variant_of(plan, warps, slots), device), plan.programs, plan)
            for plan, warps in launches
        ]
        return by_device[device]

    def launch(tensors: Sequence[torch.Tensor]) -> None:
        device = tensors[0].get_device()
        if device != current_device():
            with torch.cuda.device(device):
                return launch(tensors)
        stream = current_stream(device)
        pointers = (*map(address, tensors),)
        for run, function, metadata, programs, plan in by_device.get(device) or load(device):
            run(programs, 1, 1, stream, function, metadata, None, None, None, pointers, plan)
        return None

    return launch


@cache
def _loaded(variant: Variant, device: int) -> tuple[Any, int, object]:
    """The launcher, function handle and metadata of a variant, on the current device."""
    kernel = _kernels[variant, device] = build(variant)
    return kernel.run, kernel.function, kernel.packed_metadata


# Triton unloads a kernel's code when the object is collected.
_kernels: dict[tuple[Variant, int], object] = {}


def _interpreted(launches: list[Plan]) -> Launch:
    def launch(tensors: Sequence[torch.Tensor]) -> None:
        pointers = tuple(map(_as_real, tensors))
        for plan in launches:
            run_pass[(plan.programs,)](pointers, plan)

    return launch


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's memory as Triton takes it: real numbers, with no lazy conjugation."""
    if not tensor.is_complex():
        return tensor
    tensor = torch._neg_view(tensor) if tensor.is_neg() else tensor
    return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
