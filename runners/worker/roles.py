"""The workers that take turns being timed: a backend, or the limit."""

import sys
from functools import partial
from statistics import median
from types import ModuleType
from typing import Any

import torch

from runners.ops import OPS
from runners.worker import linux, protocol
from runners.worker.arena import Pages, arena_bytes, target_name
from runners.worker.backends import DEFAULT_DEVICES
from runners.worker.backends.loading import load_backend
from runners.worker.case import Case
from runners.worker.operands import Operands
from runners.worker.protocol import Accounts, CellFailure, Job, Loaded, Request
from runners.worker.timing import Timer, Work, timer_for
from runners.worker.timing.cpu import SHORT_MS


class TimedRole:
    """What a backend and the limit have in common."""

    def __init__(self, job: Job, pages: Pages) -> None:
        self._job, self._pages = job, pages
        self._device = "cpu" if job.interpreted else job.device
        self._timer: Timer
        self._operands: Operands

    def load(self) -> Loaded:
        if self._device == "cuda" and not torch.cuda.is_available():
            raise CellFailure("skipped", "PyTorch cannot use the GPU; install a CUDA build of it")
        return Loaded((self._job.device,), linux.allowed_cpus())

    def _timer_for(self, call: Work, case: Case) -> Timer:
        return timer_for(call, self._job, self._pages, arena_bytes(case))

    def _refuse_debug_build(self) -> None:
        profile = getattr(sys.modules.get("runners._native"), "PROFILE", None)
        if self._job.timed and profile == "debug":
            raise CellFailure("error", "the extension is a debug build; rebuild it with --release")

    def answer(self, request: Request[Any]) -> object:
        match request:
            case protocol.Load():
                return self.load()
            case protocol.Bind():
                self.bind(request)
            case protocol.Warm(calls):
                self._timer.warm(calls)
            case protocol.TimeSlice():
                return self._timer.slice()
            case protocol.Observe():
                return self._timer.observations()
            case protocol.Release():
                self.release()
        return None

    def bind(self, request: protocol.Bind) -> None:
        raise NotImplementedError

    def release(self) -> None:
        """Lets go of the case, and of its copy on the GPU."""
        for name in ("_timer", "_operands", "_region"):
            vars(self).pop(name, None)
        if "torch._dynamo" in sys.modules:
            # Compiled code piles up by function, and past a limit Dynamo falls back to eager.
            torch.compiler.reset()
        if self._device == "cuda":
            torch.cuda.empty_cache()


class BackendRole(TimedRole):
    def load(self) -> Loaded:
        cpus = super().load().cpus
        self._module: ModuleType = load_backend(self._job.use)
        self._refuse_debug_build()
        if hasattr(self._module, "set_num_threads"):
            self._module.set_num_threads(len(self._job.cpus))
        devices = getattr(self._module, "DEVICES", DEFAULT_DEVICES)
        devices = (devices,) if isinstance(devices, str) else tuple(devices)
        if not devices or not set(devices) <= {"cpu", "cuda"}:
            raise CellFailure("error", f'DEVICES is {devices}; it may hold "cpu" and "cuda"')
        uses_triton = "triton" in sys.modules
        if self._job.timed and uses_triton and sys.modules["triton"].knobs.runtime.interpret:
            raise CellFailure("skipped", "TRITON_INTERPRET is set; unset it, or use `check`")
        return Loaded(devices, cpus, uses_triton, getattr(self._module, "COMPILES", uses_triton))

    def bind(self, request: protocol.Bind) -> None:
        case = self._case = request.case
        if case.op != "region" and not hasattr(self._module, case.op):
            raise CellFailure("unsupported", f"the backend has no function `{case.op}`")
        try:
            self._operands = Operands(case, self._pages, self._device)
        except torch.OutOfMemoryError:
            detail = "the GPU has no room for each backend's operands; use fewer --backends"
            raise CellFailure("skipped", detail) from None
        if case.op == "region":
            from runners.worker.checking.region_case import RegionCase

            self._operands.upload()
            self._region = RegionCase(case, self._operands, self._device)
            call = self._region.bind(self._module)
        else:
            by_position, named = OPS[case.op].split(self._operands.arguments)
            call = partial(getattr(self._module, case.op), *by_position, **named)
        self._timer = self._timer_for(call, case)

    def call(self, turn: int) -> float:
        """Makes the call that the referee will judge. Returns its milliseconds."""
        if not self._job.interpreted:
            return self._call()
        from runners.worker.checking.interpreted import check_interpreted

        check_interpreted(self._call, self._case, turn, self._job, self._pages)
        return 0.0

    def _call(self) -> float:
        operands, target = self._operands, target_name(self._case)
        operands.upload()
        verify = None if target else self._region.judge()
        result, ms = self._timer.once()
        if (name := operands.restrided()) is not None:
            raise CellFailure("wrong", f"changed the shape, strides or storage of `{name}`")
        if target is not None:
            _check_returned(result, target, operands.tensors[target])
        operands.download()
        if verify is not None:
            verify(result)
        return ms

    def answer(self, request: Request[Any]) -> object:
        match request:
            case protocol.CallOnce(turn):
                return self.call(turn)
            case protocol.Observe() if self._case.op == "region":
                return self._timer.observations()._replace(temp_bytes=self._region.temp_bytes)
        return super().answer(request)


def _check_returned(result: object, name: str, target: torch.Tensor) -> None:
    if not isinstance(result, torch.Tensor):
        return
    if result.shape != target.shape:
        shapes = f"{tuple(result.shape)}, not {tuple(target.shape)}"
        raise CellFailure("wrong", f"returned a tensor of shape {shapes}")
    if target.numel() and result.data_ptr() != target.data_ptr():
        raise CellFailure("wrong", f"returned a new tensor; write into `{name}` and return that")


class LimitRole(TimedRole):
    """The quickest plain streaming pass over as many bytes as the case must move."""

    def load(self) -> Loaded:
        if self._device == "cpu":
            from runners import _native

            self._refuse_debug_build()
            _native.set_num_threads(len(self._job.cpus))
        return super().load()

    def bind(self, request: protocol.Bind) -> None:
        case, accounts = request.case, request.accounts
        assert accounts is not None
        if self._device == "cuda":
            from runners.worker.timing.gpu import limit_calls

            variants = limit_calls(accounts.read, accounts.written)
        else:
            variants = self._streams(case, accounts)
        timers = [self._timer_for(variant, case) for variant in variants]
        timers[0].once()  # a new mapping's first writes are slow, whichever variant makes them
        self._timer = min(timers, key=self._pace)

    def _pace(self, timer: Timer) -> float:
        _, ms = timer.once()
        if self._device == "cpu" and ms > SHORT_MS:
            return ms
        # Twice, so that one disturbed slice does not rule out the quickest.
        return min(median(timer.slice().ms) for _ in range(2))

    def _streams(self, case: Case, accounts: Accounts) -> list[Work]:
        """Passes over the case's own pages. They spare its inputs, and overwrite its target."""
        from runners import _native

        storages = Operands(case, self._pages).storages
        target = target_name(case)
        if target is None:
            write = torch.zeros(accounts.written, dtype=torch.uint8)
        else:
            write = storages.pop(target)[: accounts.written]
        reads, left = [], accounts.read
        # What the inputs cannot supply is the read half of an accumulation.
        for storage in (*storages.values(), write):
            if left:
                reads.append(storage[:left])
                left -= len(reads[-1])
        return [_native.Stream(reads, write, v) for v in range(_native.STREAM_VARIANTS)]
