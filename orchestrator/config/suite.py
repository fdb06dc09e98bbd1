"""A resolved config: everything that a run is asked to do."""

from dataclasses import dataclass, field
from typing import Any, Literal

from runners.worker.case import Case

Device = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class Backend:
    name: str
    use: str
    """A built-in's name, the absolute path of a file, or an importable module."""
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    optional: bool = False
    folder: str = ""
    """The config's, where it is built."""
    build: str | None = None
    dependencies: dict[str, Any] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    rustflags: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    # Building fills in the rest.
    library: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    skipped: str | None = None
    moved: dict[str, str] = field(default_factory=dict)
    """Folders whose modules it imports from a copy, as of another revision."""

    @property
    def loads(self) -> str:
        return self.library or self.use


@dataclass(frozen=True)
class Suite:
    name: str
    source: str
    """The config as the user named it: a path or a shipped suite. Empty for a mapping."""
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
