"""A backend's function with a case's operands: the call that is timed, and its outcome."""

import inspect
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import torch

from runners.kernels.binding import bound_call
from runners.kernels.tensors import torch_dtype
from runners.ops import OPS
from runners.worker.arena import Pages, arena_bytes, target_name
from runners.worker.backends.native import Library
from runners.worker.operands import Operands
from runners.worker.probing import HostMemory, Prober
from runners.worker.protocol import Bind, Called, CellFailure, Fill, Script
from runners.worker.results import DeviceMemory, Returned, described, exported, room_for
from runners.worker.timing import Timer, Work

HELD_BYTES = 1 << 30


class Binding:
    def __init__(self, request: Bind, backend: ModuleType, pages: Pages, device: str) -> None:
        case = self._case = request.case
        if case.op != "region" and not hasattr(backend, case.op):
            raise CellFailure("unsupported", f"the backend has no function `{case.op}`")
        self._pages, self._target = pages, target_name(case)
        self._operands = Operands(case, pages, device)
        self._results = Returned(device, request.borrowed)
        self._prober: Prober | None = None
        self._written: tuple[str, ...] | None = None
        """During the timed calls, the only operands that the referee refills and judges."""
        self._earlier: list[list[torch.Tensor]] = []
        self._direct = False
        self._returns = True
        """Whether the outcome is in the tensors that the call returns."""
        self.temp_bytes: int | None = None
        """What the backend's own plan of a region needs, after fusion."""
        call = self._region(backend, device) if self._target is None else self._op(backend)
        self.call = call
        if hasattr(backend, "synchronize"):
            self.call = partial(_synchronized, call, backend.synchronize)

    def _op(self, backend: ModuleType) -> Work:
        op, function = OPS[self._case.op], getattr(backend, self._case.op)
        by_position, named = op.split(self._operands.arguments)
        self._returns = self._case.allocate and not op.in_place
        if self._returns:
            del named[op.target]
            with suppress(ValueError, TypeError):  # compiled functions may have no signature
                out = inspect.signature(function).parameters.get(op.target)
                if out and out.default is out.empty:
                    raise CellFailure(
                        "unsupported", "`allocate` gives no `out`; default it to None"
                    )
        elif found := getattr(backend, "_direct_call", lambda *_: None)(
            op, self._operands.arguments
        ):
            call: Work = found[0]
            self._returns, self._direct = found[1], True
            return call
        return bound_call(function, by_position, named)

    def _region(self, backend: ModuleType, device: str) -> Work:
        from runners.worker import regions

        self._operands.upload()
        fn, args = self._operands.arguments.values()
        function = regions.load(fn, torch_dtype(self._case.dtype), device)
        if self._case.allocate and isinstance(backend, Library):
            raise CellFailure("unsupported", "a native backend is bound to its memory beforehand")
        bound: Any = regions.bind(function, args, backend, self._case.allocate)
        if not hasattr(backend, "region"):
            if not bound.launches:
                raise CellFailure("unsupported", "the function calls none of the backend's ops")
            self.temp_bytes = bound.plan.temp_bytes
        return partial(bound, *args)

    def prober(self, script: Script) -> Prober:
        operands = self._operands
        self._written = script.written
        operands.upload(script.written)
        operands.protect(script.written)

        def returned(name: str, position: int) -> tuple[str, int] | None:
            if name == self._target and self._returns:  # `out` is contiguous then
                return "result[0]", position - operands.allotments[name].operand.offset
            return None if name in operands.allotments else (name, position)

        mirror = operands.mirror
        memory = HostMemory(self._pages.whole()) if mirror is None else DeviceMemory(mirror)
        self._prober = Prober(script, operands.allotments, memory, self._results, returned)
        return self._prober

    def checked(self, timer: Timer, fill: Fill, ends_slice: bool = False) -> Called:
        """Makes a call, and leaves its outcome in the shared pages for the referee."""
        operands, results = self._operands, self._results
        if fill.turn:
            self.close()
        operands.upload(self._written)
        if ends_slice:
            timer.slice()
        if self._prober:
            self._prober.settle()
        if self._returns and not ends_slice:
            results.poison()
        results.held = None
        results.held, ms = timer.once()
        if (name := operands.restrided()) is not None:
            raise CellFailure("wrong", f"changed the shape, strides or storage of `{name}`")
        if self._returns:
            self._check_new(results.owned)
        if self._target is not None:
            self._take_result(self._target, operands.tensors[self._target])
        operands.download(self._written)
        if self._target is not None:
            return Called(ms)
        tensors = results.tensors
        # Without room, the referee refuses them for their shapes.
        if arena_bytes(self._case) + room_for(tensors) <= len(self._pages.whole()):
            for place, tensor in zip(
                exported(self._case, self._pages, tensors), tensors, strict=True
            ):
                place.copy_(tensor)
        return Called(ms, described(tensors))

    def _check_new(self, tensors: list[torch.Tensor]) -> None:
        addresses = {tensor.data_ptr() for tensor in tensors}
        if any(map(self._operands.holds, addresses)):
            raise CellFailure("wrong", "returned a view of an argument, in place of a new tensor")
        if self._case.allocate:
            if addresses & {tensor.data_ptr() for each in self._earlier for tensor in each}:
                raise CellFailure(
                    "wrong", "reused the memory of a result that its caller still held"
                )
            # Many are held, or a backend could take turns with a few buffers.
            if len(self._earlier) < 2 or room_for(tensors) * len(self._earlier) < HELD_BYTES:
                self._earlier.append(tensors)

    def _take_result(self, name: str, target: torch.Tensor) -> None:
        result = next(iter(self._results.tensors), None)
        if result is None:
            if self._returns:
                raise CellFailure("wrong", "returned no tensor, and was given no `out`")
            return
        if result.shape != target.shape and not self._direct:
            shapes = f"{tuple(result.shape)}, not {tuple(target.shape)}"
            raise CellFailure("wrong", f"returned a tensor of shape {shapes}")
        if self._returns:
            if result.dtype != target.dtype:
                raise CellFailure("wrong", f"returned {result.dtype}, not {target.dtype}")
            target.copy_(result)
        elif target.numel() and result.data_ptr() != target.data_ptr():
            raise CellFailure(
                "wrong", f"returned a new tensor; write into `{name}` and return that"
            )

    def close(self) -> None:
        """Ends the timed calls."""
        if self._prober:
            self._operands.protect(self._operands.allotments)
            self._prober = self._written = None


def _synchronized(call: Work, synchronize: Work) -> object:
    result = call()
    synchronize()
    return result
