"""The tensors that a call returns: probed as it ends, and handed to the referee whole."""

import ctypes
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from runners.kernels.storage import tensors_in, unexpanded
from runners.worker.arena import Pages, arena_bytes
from runners.worker.case import Case
from runners.worker.probing import Action, Probe, Reader

ALIGNMENT = 64


def described(tensors: Sequence[Tensor]) -> tuple[tuple[tuple[int, ...], str], ...]:
    return tuple((tuple(tensor.shape), str(tensor.dtype)) for tensor in tensors)


def room_for(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.nbytes + -tensor.nbytes % ALIGNMENT for tensor in tensors)


def exported(case: Case, pages: Pages, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Contiguous tensors like these, in the shared pages behind the case's operands."""
    start = arena_bytes(case)
    size = start + room_for(tensors)
    raw, found = torch.frombuffer(pages.mapped(size), dtype=torch.uint8, count=size), []
    for tensor in tensors:
        found.append(raw[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape))
        start += room_for([tensor])
    return found


def taken(tensor: Tensor, at: Tensor) -> Tensor:
    """`take`, which PyTorch lacks for 8-bit floats."""
    return (
        tensor.view(torch.uint8).take(at).view(tensor.dtype)
        if tensor.itemsize == 1
        else tensor.take(at)
    )


def bytes_of(tensor: Tensor) -> bytes:
    plain = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    return ctypes.string_at(plain.data_ptr(), plain.nbytes)


class Returned:
    """`borrowed` numbers the results that are views of something else, and so are never written."""

    def __init__(self, device: str, borrowed: Collection[int]) -> None:
        self.held: object = None
        self._device, self._borrowed = device, borrowed

    @property
    def tensors(self) -> list[Tensor]:
        held = self.held
        if hasattr(held, "__array_interface__"):  # NumPy's
            held = torch.as_tensor(held)
        return list(tensors_in(held))

    @property
    def owned(self) -> list[Tensor]:
        return [t for at, t in enumerate(self.tensors) if at not in self._borrowed and t.numel()]

    def poison(self) -> None:
        """So that the next call cannot leave any of this in its place, or in its freed memory."""
        for tensor in self.owned:
            unexpanded(tensor.detach()).copy_(_filled(b"\xff" * 16, tensor.dtype)[0])

    def writer(self, probes: Sequence[Probe]) -> Action:
        groups = [group for group in self._groups(probes) if group.number not in self._borrowed]

        def write() -> None:
            tensors = self.tensors if groups else []
            for group in groups:
                if group.fits(tensors):
                    group.write(tensors[group.number])

        return write

    def reader(self, probes: Sequence[Probe]) -> Reader:
        groups = self._groups(probes)

        def read() -> Any:
            tensors = self.tensors if groups else []
            parts = [group.read(tensors[group.number]) for group in groups if group.fits(tensors)]
            return lambda: b"".join(p if isinstance(p, bytes) else bytes_of(p) for p in parts)

        return read

    def _groups(self, probes: Sequence[Probe]) -> list["_Probes"]:
        by_result = defaultdict(list)
        for probe in probes:
            by_result[int(probe[0].removeprefix("result[")[:-1])].append(probe)
        return [_Probes(number, own, self._device) for number, own in by_result.items()]


class _Probes:
    """Those of one result. On the CPU no PyTorch op reads them, since each lets go of the GIL."""

    def __init__(self, number: int, probes: Sequence[Probe], device: str) -> None:
        self.number, self._device, self._poison = number, device, probes[0][2]
        self._positions = [position for _, position, _ in probes]
        self._last = max(self._positions)
        self._at = torch.tensor(self._positions, device=device)
        self._fill = _filled(self._poison * len(probes), torch.uint8).to(device)
        self._spans = cache(self._find_spans)

    def fits(self, tensors: Sequence[Tensor]) -> bool:
        if self.number >= len(tensors):
            return False
        tensor = tensors[self.number]
        kind = tensor.device.type, tensor.element_size()
        return kind == (self._device, len(self._poison)) and tensor.numel() > self._last

    def read(self, tensor: Tensor) -> Tensor | bytes:
        if self._device != "cpu" or tensor.is_conj() or tensor.is_neg():
            return taken(tensor, self._at)
        spans, memory = self._memory(tensor)
        return b"".join(map(memory.__getitem__, spans))

    def write(self, tensor: Tensor) -> None:
        if self._device == "cpu":
            spans, memory = self._memory(tensor)
            for span in spans:
                memory[span] = self._poison
        elif 0 not in tensor.stride():
            plain = tensor.detach().view(torch.uint8) if tensor.itemsize == 1 else tensor.detach()
            plain.put_(self._at, self._fill.view(plain.dtype))

    def _memory(self, tensor: Tensor) -> tuple[list[slice], Any]:
        spans, end = self._spans(tensor.shape, tensor.stride())
        return spans, (ctypes.c_char * end).from_address(tensor.data_ptr())

    def _find_spans(self, shape: torch.Size, strides: tuple[int, ...]) -> tuple[list[slice], int]:
        size, spans = len(self._poison), []
        for rest in self._positions:
            start = 0
            for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
                rest, along = divmod(rest, extent)
                start += along * stride * size
            spans.append(slice(start, start + size))
        return spans, max(span.stop for span in spans)


class DeviceMemory:
    """The operands' copy on a GPU. Each action is queued on the current stream."""

    def __init__(self, mirror: Tensor) -> None:
        self._mirror = mirror

    def writer(self, spans: Sequence[tuple[slice, bytes]]) -> Action:
        at = self._each_byte([span for span, _ in spans])
        values = _filled(b"".join(value for _, value in spans), torch.uint8).to(at.device)
        return lambda: self._mirror.put_(at, values)

    def reader(self, spans: Sequence[slice]) -> Reader:
        at = self._each_byte(spans)

        def read() -> Any:
            taken = self._mirror.take(at)
            return lambda: bytes_of(taken)

        return read

    def restorer(self, span: slice) -> Action:
        before = self._mirror[span].clone()
        return lambda: self._mirror[span].copy_(before)

    def _each_byte(self, spans: Sequence[slice]) -> Tensor:
        at = [byte for span in spans for byte in range(span.start, span.stop)]
        return torch.tensor(at, dtype=torch.int64, device=self._mirror.device)


def _filled(content: bytes, dtype: torch.dtype) -> Tensor:
    return torch.tensor(list(content), dtype=torch.uint8).view(dtype)
