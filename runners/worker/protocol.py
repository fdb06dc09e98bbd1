"""What passes between the orchestrator and a worker, as JSON."""

import json
from dataclasses import dataclass, is_dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from runners.ops.layout import Layout
from runners.worker.case import Case, Indices, Operand

Status = Literal["ok", "wrong", "error", "timeout", "unsupported", "skipped"]


@dataclass(eq=False)
class CellFailure(Exception):
    """Ends one cell with a status other than `ok`. Any request may get it as its reply."""

    status: Status
    detail: str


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


class Loaded(NamedTuple):
    """What a worker found out by loading its backend."""

    devices: tuple[str, ...]
    cpus: tuple[int, ...]
    uses_triton: bool = False
    compiles: bool = False
    simd: str | None = None
    crate: str | None = None
    """From the referee: the extension's SIMD level, and its version of strided-kernel."""


class Accounts(NamedTuple):
    """The bytes of a case. Only a region has the last four."""

    read: int
    written: int
    naive_bytes: int | None = None
    unfused_bytes: int | None = None
    temp_bytes: int | None = None
    temp_bytes_no_reuse: int | None = None


class Slice(NamedTuple):
    """One cell's turn in one round."""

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


Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Request(Generic[Reply]):
    """Each kind of request names the type of its reply."""


class Load(Request[Loaded]):
    """Import the backend."""


class Release(Request[None]):
    """Let go of the case."""


@dataclass(frozen=True)
class Bind(Request[None]):
    """Get ready to run a case. The limit also needs its bytes."""

    case: Case
    accounts: Accounts | None = None


@dataclass(frozen=True)
class CallOnce(Request[float]):
    """Make the call that the referee will judge, and reply with its milliseconds."""

    turn: int


@dataclass(frozen=True)
class Warm(Request[None]):
    calls: int | None


class TimeSlice(Request[Slice]): ...


class Observe(Request[Observations]): ...


@dataclass(frozen=True)
class Fill(Request[None]):
    """For the referee: fill the operands, and work out the outcome."""

    case: Case
    turn: int


class Reset(Request[None]): ...


class Judge(Request[None]): ...


class Count(Request[Accounts]): ...


_VALUES = (CellFailure, Job, Loaded, Accounts, Slice, Observations, Case, Operand, Indices, Layout)
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (*_VALUES, *Request.__subclasses__())}


def encode(message: object) -> bytes:
    """A value of one of the types above becomes an object, with the type's name under `$`."""

    def plain(value: Any) -> Any:
        if type(value).__name__ in _TYPES:
            fields = vars(value) if is_dataclass(value) else value._asdict()
            return {"$": type(value).__name__} | plain(fields)
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return list(map(plain, value)) if isinstance(value, list | tuple) else value

    return json.dumps(plain(message)).encode()


def decode(message: bytes) -> Any:
    def typed(value: Any) -> Any:
        if isinstance(value, dict):
            fields = {key: typed(item) for key, item in value.items() if key != "$"}
            return _TYPES[value["$"]](**fields) if "$" in value else fields
        return tuple(map(typed, value)) if isinstance(value, list) else value

    return typed(json.loads(message))
