"""A backend's function with a case's operands: the call that is timed, and its outcome."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import torch

from runners.kernels.binding import bound_call
from runners.ops import OPS
from runners.ops.reversal import on_forward_slots
from runners.worker.arena import Pages, arena_bytes, target_name
from runners.worker.backends.native import Library
from runners.worker.backends.spelling import Returning, Spelled
from runners.worker.case import Operand, lowered
from runners.worker.operands import Operands
from runners.worker.probing import HostMemory, Prober
from runners.worker.protocol import Bind, Called, CellFailure, Fill, Script
from runners.worker.results import DeviceMemory, Returned, described, exported, room_for
from runners.worker.timing import Timer, Work

HELD_BYTES = 1 << 30


class Binding:
    def __init__(self, request: Bind, backend: ModuleType, pages: Pages, device: str) -> None:
        case = self._case = request.case
        # `import copy` gives a backend no op.
        if case.op != "region" and inspect.ismodule(getattr(backend, case.op, backend)):
            raise CellFailure("unsupported", f"the backend has no function `{case.op}`")
        self._pages, self._target = pages, target_name(case)
        self._operands = Operands(case, pages, device)
        self._results = Returned(device, request.borrowed)
        self._prober: Prober | None = None
        self._written: tuple[str, ...] | None = None
        """During the timed calls, the only operands that the referee refills and judges."""
        self._earlier: list[list[torch.Tensor]] = []
        self._spelled = False
        """Whether the call is a peer's own, which may return anything while it writes `out`."""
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
        self._returns = self._case.allocate and not op.in_place
        arguments = self._operands.arguments
        if any(each.operand.is_reversed for each in self._operands.allotments.values()):
            if not getattr(backend, "TAKES_BACKWARDS", False):
                return self._on_forward_tensors(backend)
            arguments = self._operands.with_backwards()
        by_position, named = op.split(arguments)
        if self._makes_out() and not isinstance(backend, Library):
            return partial(_copy_to_new, function, arguments["input"], arguments["out"])
        if self._returns:
            del named[op.target]
            with suppress(ValueError, TypeError):  # compiled functions may have no signature
                out = inspect.signature(function).parameters.get(op.target)
                if out and out.default is out.empty:
                    raise CellFailure(
                        "unsupported", "`allocate` gives no `out`; default it to None"
                    )
        elif isinstance(function, Spelled):
            self._spelled, call = True, function.spell(*by_position, **named)
            self._returns = isinstance(call, Returning) and _is_dense(named[op.target])
            if self._returns:
                return call
        return bound_call(function, by_position, named)

    def _makes_out(self) -> bool:
        """Whether it is a copy that allocates, to an `out` unlike the one that it would make."""
        if not (self._case.allocate and self._case.op == "copy"):
            return False
        input, out = self._operands.tensors.values()
        return (out.shape, out.dtype) != (input.shape, input.dtype) or not out.is_contiguous()

    def _on_forward_tensors(self, backend: ModuleType) -> Work:
        """Our own crate walks a tensor backwards if its program says so."""
        kernels, case = getattr(backend, "KERNELS", None), self._case
        if kernels is None or "cpu" not in backend.DEVICES:
            detail = "it takes torch tensors, which have no negative stride"
            raise CellFailure("unsupported", detail)
        absent = {"out": None} if self._returns and not self._makes_out() else {}
        run = kernels.bind(on_forward_slots(lowered(case.op, case.arguments | absent)))
        tensors = [each for name, each in self._operands.tensors.items() if name not in absent]
        if self._makes_out():
            return partial(_copy_to_new, lambda input, out: run(input, out), *tensors)
        return partial(run, *tensors)

    def _region(self, backend: ModuleType, device: str) -> Work:
        from runners.worker import regions

        self._operands.upload()
        if self._case.allocate and isinstance(backend, Library):
            raise CellFailure("unsupported", "a native backend is bound to its memory beforehand")
        function, arguments = regions.function_of(self._case, device), self._operands.arguments
        if hasattr(backend, "region"):
            whole = backend.region(function)
            return partial(whole, *arguments["args"], **arguments.get("kwargs", {}))
        tensors = list(self._operands.tensors.values())
        closed = regions.of_tensors(function, self._case)
        bound: Any = regions.bind(closed, tensors, backend, self._case.allocate)
        if not bound.launches:
            raise CellFailure("unsupported", "the function calls none of the backend's ops")
        self.temp_bytes = bound.plan.temp_bytes
        return partial(bound, *tensors)

    def prober(self, script: Script) -> Prober:
        operands = self._operands
        self._written = script.written
        operands.upload(script.written)
        operands.protect(script.written)

        def returned(name: str, position: int) -> tuple[str, int] | None:
            if name == self._target and self._returns:
                return "result[0]", _row_major(operands.allotments[name].operand, position)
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
        if self._spelled and not self._returns:
            return
        result = next(iter(self._results.tensors), None)
        if result is None:
            if self._returns:
                raise CellFailure("wrong", "returned no tensor, and was given no `out`")
            return
        if result.shape != target.shape:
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


def _is_dense(out: object) -> bool:
    return isinstance(out, torch.Tensor) and out.is_contiguous()


def _copy_to_new(copy: Callable[..., object], input: object, like: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(like)
    copy(input, out=out)
    return out


def _row_major(dense: Operand, offset: int) -> int:
    """The position of an element of its storage."""
    position = 0
    for extent, stride in zip(dense.layout.shape, dense.layout.strides, strict=True):
        position = position * extent + (offset - dense.offset) // (stride or 1) % extent
    return position


def _synchronized(call: Work, synchronize: Work) -> object:
    result = call()
    synchronize()
    return result
