"""The values that pass between the orchestrator and its workers. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Status = Literal["ok", "wrong", "error", "timeout", "unsupported", "skipped"]


class CellFailure(Exception):
    """Ends one cell with a status other than `ok`."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail


@dataclass(frozen=True)
class Job:
    """What a worker is for, fixed for its whole life."""

    role: Literal["referee", "backend", "limit"]
    cpus: tuple[int, ...]
    device: str = "cpu"
    use: str = ""
    timed: bool = True
    interpreted: bool = False
    """Whether cuda kernels run on CPU tensors, under Triton's interpreter."""
    cold: bool = False
    flush_bytes: int = 0
    """How much to read before each call so that the CPUs' caches are cold."""
    seed: int = 0


class Greeting(NamedTuple):
    """What a worker found out by loading its backend."""

    devices: tuple[str, ...]
    cpus: tuple[int, ...]
    uses_triton: bool = False
    compiles: bool = False


class Accounts(NamedTuple):
    """The bytes of a case. Only a region has the last four."""

    read: int
    written: int
    naive_bytes: int | None = None
    unfused_bytes: int | None = None
    temp_bytes: int | None = None
    temp_bytes_no_reuse: int | None = None


class Slice(NamedTuple):
    """One contender's turn in one round."""

    ms: tuple[float, ...]
    """Milliseconds a call, for each block of `calls` calls."""
    calls: int = 1
    faults: int = 0
    """Page faults during the timed calls."""
    waited_ms: float = 0.0
    """How long the thread that waited most for its CPU did so."""

    @property
    def total_ms(self) -> float:
        return sum(self.ms) * self.calls


class Observations(NamedTuple):
    """What a worker saw over all the rounds of a cell."""

    threads_used: int = 1
    launch_us: float | None = None
    throttled: str | None = None
    temp_bytes: int | None = None
