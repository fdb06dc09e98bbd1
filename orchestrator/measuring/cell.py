"""One backend on one case in one lane, while it is being measured."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import cast

from orchestrator.measuring.awake import clock
from orchestrator.measuring.worker import Worker
from orchestrator.planning import Lane
from runners.worker.protocol import CellFailure, Observations, Reply, Request, Slice, Status


@dataclass
class Cell:
    backend: str
    lane: Lane
    worker: Worker | None
    seconds_left: float
    status: Status = "ok"
    detail: str | None = None
    judged: bool = False
    """Whether it has passed a check that a plainly wrong answer would have failed."""
    first_call_ms: float = 0.0
    slices: list[Slice] = field(default_factory=list)
    observations: Observations = field(default_factory=Observations)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def samples_ms(self) -> list[float]:
        return [ms for taken in self.slices for ms in taken.ms]

    @property
    def median_ms(self) -> float:
        return median(self.samples_ms)

    def fail(self, status: Status, detail: str) -> None:
        if self.ok:
            self.status = status
            self.detail = f"{detail} ({self.detail})" if self.detail else detail
            self.slices = []

    @contextmanager
    def guarded(self, stage: str = "") -> Iterator[None]:
        """A failure inside ends this cell and nothing else."""
        try:
            yield
        except CellFailure as failure:
            self.fail(failure.status, stage + failure.detail)

    def ask(self, request: Request[Reply]) -> Reply:
        """Only the time that its own worker takes counts against a cell's `timeout`."""
        assert self.worker is not None
        readings: tuple[tuple[int, str], ...] = ()
        while True:
            start, gaps = clock(), clock.gaps
            try:
                reply = self.worker.request(request, self.seconds_left)
            finally:
                self.seconds_left -= clock() - start
            if not isinstance(reply, Slice):
                return reply
            # A slice that spans a suspension is timed again. What it produced is still judged.
            readings += reply.readings
            if clock.gaps == gaps:
                return cast(Reply, reply._replace(readings=readings))
