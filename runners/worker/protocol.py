"""What passes between the orchestrator and a worker, as JSON."""

import json
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from runners.ops.layout import Layout
from runners.worker.case import Case, Indices, Operand, Values

Status = Literal["ok", "wrong", "error", "timeout", "unchecked", "unsupported", "skipped"]

Filling = Literal["timed", "exact", "wide", "special", "large", "small", "sparse"]
"""A kind of contents for a case's operands. `checking/values.py` says what each is for."""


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
    allocates: bool = False
    """Whether malloc is left as users have it. Otherwise it keeps what is freed."""
    options: dict[str, Any] = field(default_factory=dict)
    """For the backend's `configure`."""


class Loaded(NamedTuple):
    """What a worker found out by loading its backend."""

    devices: tuple[str, ...]
    cpus: tuple[int, ...]
    uses_triton: bool = False
    compiles: bool = False
    native: bool = False
    """Whether its calls are looped outside Python."""
    versions: dict[str, str] = {}  # noqa: RUF012 (never changed)
    digest: str | None = None
    simd: str | None = None
    crate: str | None = None
    """From the referee: the extension's SIMD level, and its version of strided-kernel."""


class Accounts(NamedTuple):
    """The bytes of a case. Only a region has the last four."""

    read: int
    written: int
    updated: int = 0
    """Those that are both read and written."""
    naive_bytes: int | None = None
    unfused_bytes: int | None = None
    temp_bytes: int | None = None
    temp_bytes_no_reuse: int | None = None


class Patch(NamedTuple):
    """An element of an operand's storage, with two values in hexadecimal."""

    name: str
    position: int
    old: str
    new: str


class Variant(NamedTuple):
    """The timed inputs with a few secret changes, and where to look at a call's outcome."""

    changes: tuple[tuple[Patch, ...], ...]
    """The patches of one change go together, as the two halves of a swap do."""
    probes: tuple[tuple[str, int, str], ...]
    """An operand and a position in its storage, or `result[N]` and a row-major position, with
    what to put there before the call."""


class Script(NamedTuple):
    """How to vary and probe the timed calls."""

    variants: tuple[Variant, ...]
    written: tuple[str, ...]
    """The operands that a call may write."""
    most_calls: int | None = None
    """If those must be restored, how many calls may follow each time."""


class Filled(NamedTuple):
    returned_bytes: int
    """The room that a region's results need, behind the operands."""
    borrowed: tuple[int, ...] = ()
    """Which of those results are views of an argument or a parameter."""


class Called(NamedTuple):
    ms: float
    results: tuple[tuple[tuple[int, ...], str], ...] = ()
    """The shape and dtype of each tensor that a region returned."""


class Slice(NamedTuple):
    """One cell's turn in one round."""

    ms: tuple[float, ...]
    """Milliseconds a call, for each block of `calls` calls."""
    calls: int = 1
    faults: int = 0
    """Page faults during the timed calls."""
    waited_ms: float = 0.0
    """How long the thread that waited most for its CPU did so."""
    readings: tuple[tuple[int, str], ...] = ()
    """For some of its calls: the variant's number, and what its probes held as the call ended."""

    @property
    def total_ms(self) -> float:
        return sum(self.ms) * self.calls


class Observations(NamedTuple):
    """What a worker saw over all the rounds of a cell."""

    threads_used: int = 1
    launch_us: float | None = None
    throttled: str | None = None
    temp_bytes: int | None = None
    mixed_slowdown: float | None = None
    """How many times longer it and a threaded PyTorch op take in turn than they do apart."""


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
    """Get ready to run a case."""

    case: Case
    borrowed: tuple[int, ...] = ()


@dataclass(frozen=True)
class BindLimit(Request[None]):
    case: Case
    accounts: Accounts


@dataclass(frozen=True)
class CallOnce(Request[Called]):
    """Make a call, and leave all of its outcome in the shared pages."""

    fill: "Fill"
    ends_slice: bool = False
    """Whether it comes straight after a slice, as that one's last call."""


@dataclass(frozen=True)
class Warm(Request[None]):
    calls: int | None
    script: Script


class TimeSlice(Request[Slice]): ...


class Observe(Request[Observations]): ...


# The rest are for the referee.


@dataclass(frozen=True)
class Fill(Request[Filled]):
    """Fill the operands, and work out the outcome. Each `turn` gives other values and indices."""

    case: Case
    filling: Filling = "timed"
    turn: int = 0


@dataclass(frozen=True)
class Reset(Request[None]):
    """Undo the last call."""

    protected: bool = False
    """Whether the calls to come are unable to write to their inputs."""


@dataclass(frozen=True)
class Judge(Request[bool]):
    """Fail unless the outcome is legal. Reply whether a plainly wrong one would have failed."""

    device: str = "cpu"
    results: tuple[tuple[tuple[int, ...], str], ...] = ()


@dataclass(frozen=True)
class WriteScript(Request[Script]):
    device: str


@dataclass(frozen=True)
class Review(Request[None]):
    """Fail unless each of these readings is legal."""

    device: str
    readings: tuple[tuple[int, str], ...]


class Count(Request[Accounts]): ...


_VALUES = (
    *(CellFailure, Job, Loaded, Accounts, Patch, Variant, Script, Filled, Called),
    *(Slice, Observations, Case, Operand, Indices, Values, Layout, complex),
)
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (*_VALUES, *Request.__subclasses__())}


def encode(message: object) -> bytes:
    """A value of one of the types above becomes an object, with the type's name under `$`."""

    def plain(value: Any) -> Any:
        if isinstance(value, complex):
            return {"$": "complex", "real": value.real, "imag": value.imag}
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
