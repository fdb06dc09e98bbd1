"""A case's operands as torch tensors over the shared pages."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from runners.kernels.tensors import layout_of, torch_dtype
from runners.ops.layout import Layout
from runners.ops.reversal import forwards
from runners.worker import linux
from runners.worker.arena import GUARD, Pages, allotments, arena_bytes, arguments_with
from runners.worker.case import Case, Operand


@dataclass
class Backwards:
    """An operand with a negative stride, which no tensor has."""

    tensor: torch.Tensor
    """The same elements, seen forwards."""
    layout: Layout


def forward_tensor(operand: torch.Tensor | Backwards) -> torch.Tensor:
    return operand.tensor if isinstance(operand, Backwards) else operand


def layout_with_signs(operand: torch.Tensor | Backwards) -> Layout:
    return operand.layout if isinstance(operand, Backwards) else layout_of(operand)


def turned(tensor: torch.Tensor, operand: Operand) -> torch.Tensor:
    """The values of an operand, from its tensor. If it is reversed, they are a copy."""
    axes = [axis for axis, stride in enumerate(operand.layout.strides) if stride < 0]
    return tensor.flip(axes) if axes else tensor


class Operands:
    """On the CPU the tensors are the shared pages themselves; on a GPU they mirror them.

    The tensor of a reversed operand has its elements, but sees them forwards.
    """

    def __init__(self, case: Case, pages: Pages, device: str = "cpu") -> None:
        self._case, self.allotments = case, allotments(case)
        size = arena_bytes(case)
        self._mapping = pages.mapped(size)
        self._shared = torch.frombuffer(self._mapping, dtype=torch.uint8, count=size)
        self.mirror = None if device == "cpu" else torch.empty_like(self._shared, device=device)
        whole = self._shared if self.mirror is None else self.mirror
        # DLPack gives each slice a storage of its own, as separately allocated tensors have.
        self.storages = {
            name: from_dlpack(whole[allotment.start : allotment.end])
            for name, allotment in self.allotments.items()
        }
        self.tensors = {name: self._view(name) for name in self.allotments}
        self.arguments = arguments_with(case, self.tensors.__getitem__)

    def _view(self, name: str) -> torch.Tensor:
        operand, storage = self.allotments[name].operand, self.storages[name]
        layout = forwards(operand.layout)[0]
        tensor = torch.empty(0, dtype=torch_dtype(layout.dtype), device=storage.device)
        return tensor.set_(storage.untyped_storage(), operand.lowest, layout.shape, layout.strides)

    def with_backwards(self) -> dict[str, Any]:
        """The arguments, for a backend that takes negative strides."""

        def given(name: str) -> torch.Tensor | Backwards:
            tensor, operand = self.tensors[name], self.allotments[name].operand
            return Backwards(tensor, operand.layout) if operand.is_reversed else tensor

        return arguments_with(self._case, given)

    def upload(self, names: Collection[str] | None = None) -> None:
        """Copies these operands to the GPU, or all."""
        if self.mirror is not None:
            for span in self._spans(names):
                self.mirror[span].copy_(self._shared[span])
            torch.cuda.synchronize()

    def download(self, names: Collection[str] | None = None) -> None:
        if self.mirror is not None:
            torch.cuda.synchronize()
            for span in self._spans(names):
                self._shared[span].copy_(self.mirror[span])

    def _spans(self, names: Collection[str] | None) -> list[slice]:
        """With the guards on both sides."""
        if names is None:
            return [slice(None)]
        return [
            slice(at.start - GUARD, at.guard_end) for at in map(self.allotments.__getitem__, names)
        ]

    def protect(self, writable: Collection[str]) -> None:
        """Lets this process write only those operands. Others' cells rest on the same pages."""
        for name, each in self.allotments.items() if self.mirror is None else ():
            size = each.guard_end - GUARD - each.start
            linux.protect(self._mapping, each.start, size, name in writable)

    def holds(self, address: int) -> bool:
        whole = self._shared if self.mirror is None else self.mirror
        return 0 <= address - whole.data_ptr() < len(whole)

    def restrided(self) -> str | None:
        """The name of a tensor that no longer is the view that it was made as."""
        for name, tensor in self.tensors.items():
            if tensor.numel() and not tensor.is_set_to(self._view(name)):
                return name
        return None
