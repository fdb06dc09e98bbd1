"""A resolved config: everything that a run is asked to do."""

from dataclasses import dataclass, field
from typing import Literal

from runners.worker.case import Case

Device = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class Backend:
    name: str
    use: str
    """A built-in's name, the absolute path of a Python file, or an importable module."""
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    name: str
    source: str
    """The config as the user named it: a path, or a shipped suite."""
    backends: tuple[Backend, ...]
    baseline: str
    devices: tuple[Device, ...] | None
    """None stands for those present."""
    threads: tuple[int | Literal["max"], ...] | Literal["sweep"]
    timeout: float
    cache: Literal["warm", "cold"] | None
    """None stands for warm on the CPU and cold on a GPU."""
    seed: int
    cases: tuple[Case, ...]
    runs: int | None = None
    """A fixed number of rounds, instead of stopping when the interval is tight."""
    warmups: int | None = None
