"""What a backend's worker and the limit's have in common."""

import sys
from functools import partial
from typing import Any

import torch

from runners.worker import linux, namesake, protocol
from runners.worker.arena import Pages, arena_bytes
from runners.worker.case import Case
from runners.worker.protocol import CellFailure, Job, Loaded, Request
from runners.worker.timing import Timer, Work
from runners.worker.timing.cpu import CpuTimer, flusher

TORCH_GRAIN = 32768
"""The elements for which PyTorch takes one more thread."""


class TimedRole:
    def __init__(self, job: Job, pages: Pages) -> None:
        self._job, self._pages = job, pages
        self._device = "cpu" if job.interpreted else job.device
        self._timer: Timer
        if not job.allocates:
            linux.keep_freed_memory()

    def answer(self, request: Request[Any]) -> object:
        match request:
            case protocol.Load():
                return self.load()
            case protocol.TimeSlice():
                return self._timer.slice()
            case protocol.Observe():
                return self._timer.observations()
            case protocol.Release():
                self.release()
                return None
        raise TypeError(f"a {self._job.role}'s worker cannot answer {request}")

    def load(self) -> Loaded:
        if self._device == "cuda" and not torch.cuda.is_available():
            raise CellFailure("skipped", "PyTorch cannot use the GPU; install a CUDA build of it")
        return Loaded((self._job.device,), linux.allowed_cpus())

    def release(self) -> None:
        """Lets go of the case, and of its copy on the GPU."""
        vars(self).pop("_timer", None)
        if "torch._dynamo" in sys.modules:
            # Compiled code piles up by function, and past a limit Dynamo falls back to eager.
            torch.compiler.reset()
        if self._device == "cuda":
            torch.cuda.empty_cache()
        linux.return_freed_memory()

    def _timer_for(self, call: Work, case: Case, own_streams: bool = False) -> Timer:
        job = self._job
        if self._device == "cuda":
            from runners.worker.timing.gpu import GpuTimer

            return GpuTimer(call, job.cold, own_streams)
        flush = flusher(job, self._pages, arena_bytes(case)) if job.cold else None
        neighbour = self._neighbour if job.role == "backend" else None
        timer = CpuTimer(call, job.cpus, flush, neighbour=neighbour)
        timer.keeps_memory = not job.allocates
        return timer

    def _neighbour(self) -> Work:
        ones = torch.ones(TORCH_GRAIN * len(self._job.cpus))
        return partial(ones.mul_, ones.clone())

    def _refuse_debug_build(self) -> None:
        builds = (sys.modules.get(f"{name}._native") for name in (namesake.NAME, namesake.ALIAS))
        if self._job.timed and any(getattr(each, "PROFILE", None) == "debug" for each in builds):
            raise CellFailure("error", "the extension is a debug build; rebuild it with --release")
