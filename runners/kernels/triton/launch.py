"""Turns a program into a function that launches its passes."""

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch

from runners.kernels.dispatch import Launch
from runners.kernels.triton.build import Variant, build, numbers_of, variant_of
from runners.kernels.triton.kernel import run_pass
from runners.kernels.triton.plan import INTERPRETED, Plan, plans
from runners.ops.layout import Layout
from runners.ops.program import Program


def compile_program(program: Program) -> Launch:
    """A function that runs the program on the tensors of its slots, on their current stream."""
    launches = list(plans(program))
    return _interpreted(launches) if INTERPRETED else _direct(launches, program.slots)


def _direct(launches: list[Plan], slots: Sequence[Layout]) -> Launch:
    """Calls the compiled kernels' launchers: `kernel[grid](...)` would inspect every argument anew,
    at several times the cost of a whole PyTorch call."""
    by_device: dict[int, list[tuple[Any, ...]]] = {}
    address = torch.Tensor.data_ptr
    current_device = torch._C._cuda_getDevice
    current_stream = torch._C._cuda_getCurrentRawStream

    def load(device: int) -> list[tuple[Any, ...]]:
        kernels = [_loaded(variant_of(plan, slots), device) for plan in launches]
        by_device[device] = [
            (kernel.run, plan.programs, kernel.function, kernel.packed_metadata, numbers_of(plan))
            for kernel, plan in zip(kernels, launches, strict=True)
        ]
        return by_device[device]

    def launch(tensors: Sequence[torch.Tensor]) -> None:
        device = tensors[0].get_device()
        if device != current_device():
            with torch.cuda.device(device):
                return launch(tensors)
        stream = current_stream(device)
        pointers = (*map(address, tensors),)
        for run, programs, function, metadata, numbers in by_device.get(device) or load(device):
            # The three Nones are for profilers' hooks.
            run(programs, 1, 1, stream, function, metadata, None, None, None, *pointers, *numbers)
        return None

    return launch


@cache
def _loaded(variant: Variant, device: int) -> Any:
    """The kernel for `device`, the current one. Triton unloads a kernel that nothing refers to."""
    kernel = build(variant)
    # The kernel's own launcher would take the plan apart on every call, which doubles its cost.
    kernel.src = SimpleNamespace(signature=dict(enumerate(variant.parameters)))
    return kernel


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
