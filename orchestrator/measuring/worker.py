"""One worker, which gets a new process whenever a fault ends the old one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.config.suite import Backend
from orchestrator.measuring.environment import thread_variables, worker_environment
from orchestrator.measuring.nursery import Nursery
from orchestrator.measuring.process import WorkerProcess
from runners.worker.protocol import CellFailure, Job, Load, Loaded, Release, Reply, Request

LEAST_IMPORT_SECONDS = 10.0
"""A short `timeout` is meant for calls: importing Triton beside other workers takes seconds."""

NOT_LOADED = "could not be loaded"

SLACK_BYTES = 2 << 30
"""Growth in one case that is no sign of a leak: a CUDA context and a first `torch.compile`
together keep over half of it."""

HOARD_BYTES = 1 << 30
"""A worker that has kept this much since its first case is replaced."""


class Worker:
    def __init__(
        self,
        backend: Backend,
        job: Job,
        own: Mapping[str, str],
        arena: int,
        timeout: float,
        nursery: Nursery | None = None,
    ) -> None:
        self.name, self.job, self._backend = backend.name, job, backend
        self.loaded: Loaded | None = None
        self.broken = CellFailure("skipped", backend.skipped) if backend.skipped else None
        """Why the backend cannot be loaded. That is not tried twice."""
        self.threads_used: int | None = None
        self._own, self._arena, self._timeout = own, arena, timeout
        self._nursery = nursery
        self._process: WorkerProcess | None = None
        self._ready = False
        self._settled_memory: int | None = None

    def start(self) -> None:
        """Returns at once, so that many workers can import torch side by side."""
        if self._process:
            self._process.close_if_dead()
        if self.broken is None and not (self._process and self._process.alive):
            program = self._backend.python
            environment = worker_environment(len(self.job.cpus), self._own, bool(program))
            try:
                self._process = WorkerProcess(
                    self.job, environment, self._arena, self._backend, self._nursery
                )
            except OSError as error:
                self._break(CellFailure("error", f"{Path(program or '').name}: {error.strerror}"))
            self._ready = False

    def load(self) -> None:
        self.start()
        if self._process is None or self._ready or self.broken:
            return
        try:
            self._process.await_start()
            timeout = max(self._timeout, LEAST_IMPORT_SECONDS)
            self.loaded = self._process.request(Load(), timeout)
            self._ready, self._settled_memory = True, None
        except CellFailure as failure:
            self._break(failure)

    def _break(self, failure: CellFailure) -> None:
        status = "error" if failure.status == "unsupported" else failure.status
        detail = f"{NOT_LOADED}: {failure.detail}"
        self.broken = CellFailure("skipped" if self._backend.optional else status, detail)
        self.close()

    def allow(self, temporaries: int, room: int) -> None:
        """Sets how much the worker may grow during the next case."""
        if self._process and self._process.alive:
            growth = min(SLACK_BYTES + temporaries, room)
            self._process.memory_limit = self._process.private_memory() + growth

    def request(self, request: Request[Reply], timeout: float) -> Reply:
        if self.broken is not None:
            raise CellFailure(self.broken.status, self.broken.detail)
        assert self._process is not None
        return self._process.request(request, timeout)

    def release(self, failed: bool = False) -> None:
        """Ends a case. A worker that has hoarded memory, or may have broken CUDA, is replaced."""
        if not (self._process and self._process.alive):
            return
        try:
            self.request(Release(), max(self._timeout, LEAST_IMPORT_SECONDS))
            held = self._process.private_memory()
            self._settled_memory = self._settled_memory or held
            spoilt = held > self._settled_memory + HOARD_BYTES
        except CellFailure:
            spoilt = True
        if spoilt or (failed and self.job.device == "cuda" and not self.job.interpreted):
            self.close()

    def describe(self) -> dict[str, Any]:
        return {
            "backend": self.name,
            "device": self.job.device,
            "threads": len(self.job.cpus),
            "threads_used": self.threads_used,
            "cpus": list(self.loaded.cpus) if self.loaded else [],
            "env": thread_variables(len(self.job.cpus), self._own) | self._backend.env,
            "versions": (self.loaded.versions if self.loaded else {}) | self._backend.versions,
            "digest": self.loaded and self.loaded.digest,
        }

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def close(self) -> None:
        if self._process:
            self._process.close()
