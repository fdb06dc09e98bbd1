"""A benchmark case as plain data: what a config resolves to, and what a worker is sent."""

from dataclasses import dataclass
from typing import Literal

from runners.ops.layout import Layout

Pattern = Literal["unique", "uniform", "sorted", "sequential", "zipf"]


@dataclass(frozen=True)
class Indices:
    """How an index operand is filled: by `pattern` with values below `high`, or from `file`."""

    high: int
    pattern: Pattern | None = None
    file: str | None = None
    """Absolute path of a `.npy` file."""


@dataclass(frozen=True)
class Operand:
    """A view, after `permute` and `expand`, that starts `offset` elements into its own storage."""

    layout: Layout
    offset: int = 0
    indices: Indices | None = None


Argument = Operand | tuple[Operand, ...] | int | bool | str


@dataclass(frozen=True)
class Case:
    """One op on one set of layouts in one dtype."""

    name: str
    family: str
    """The name before `params` were filled in, shared by the points of a size sweep."""
    shape: str
    """The text of the results' `shape` column."""
    op: str
    """A key of `runners.ops.OPS`, or `region`."""
    dtype: str
    arguments: dict[str, Argument]
    """The op's parameters by name, in its order, defaults filled in; `out` is there whenever the
    op has one. A region has `fn` (`/absolute/file.py:name` or `module:name`) and `args`."""
    allocate: bool = False
    """Whether the timed call gets no `out`, and makes its results from the system's allocator."""
    calls: int | None = None
    """How often the user's program makes this call."""
