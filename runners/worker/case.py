"""A benchmark case as plain data: what a config resolves to, and what a worker is sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from runners.ops import OPS
from runners.ops.bags import MODES
from runners.ops.layout import Layout, Number, Shape
from runners.ops.program import Program
from runners.ops.reversal import forwards

Pattern = Literal["unique", "uniform", "sorted", "sequential", "zipf"]


@dataclass(frozen=True)
class Indices:
    """How an index operand is filled: by `pattern` with values below `high`, or from `file`."""

    high: int
    pattern: Pattern | None = None
    file: str | None = None
    """Absolute path of a `.npy` file."""


@dataclass(frozen=True)
class Values:
    """What a data operand holds in every filling, where the config says."""

    range: tuple[float, float] | None = None
    file: str | None = None


@dataclass(frozen=True)
class Operand:
    """A view, after `permute` and `expand`, that starts `offset` elements into its own storage."""

    layout: Layout
    offset: int = 0
    indices: Indices | None = None
    values: Values | None = None
    file_strides: Shape = ()
    """How the array of its file lies in the storage."""

    @property
    def file(self) -> str | None:
        source = self.indices or self.values
        return source.file if source else None

    @property
    def is_reversed(self) -> bool:
        return any(stride < 0 for stride in self.layout.strides)

    @property
    def lowest(self) -> int:
        """Where in the storage the view begins. That is `offset`, unless it is reversed."""
        return self.offset - forwards(self.layout)[1]

    @property
    def elements(self) -> int:
        """Of its storage."""
        return max(self.lowest + self.layout.span, 1)


Argument = Operand | tuple[Any, ...] | dict[str, Any] | complex | str | None
"""Operands may be the items of a tuple or a mapping, beside plain values."""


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
    op has one. A region has `fn` (`/absolute/file.py:name` or `module:name`) and `args`, and may
    have `init` and `kwargs`."""
    allocate: bool = False
    """Whether the timed call gets no `out`, and makes its results from the system's allocator."""
    calls: int | None = None
    """How often the user's program makes this call, if the config says."""


def lowered(op: str, arguments: Mapping[str, Argument]) -> Program:
    """The program of a case's call. Raises `OperandError`."""

    def described(value: Any, is_operand: bool = False) -> Any:
        if isinstance(value, Operand):
            return value.layout
        if isinstance(value, tuple):
            return tuple(map(described, value))
        return Number.of(value) if is_operand else value

    roles = OPS[op].roles.items()
    return OPS[op].lower(*(described(arguments[name], role == "operand") for name, role in roles))


def reduction(case: Case) -> str | None:
    """How the op joins several values into one element: sum, prod, mean, amax or amin."""
    if (op := OPS.get(case.op)) is None:
        return None
    if op.family == "bag":
        mode = str(case.arguments["mode"])
        return mode if mode == "mean" else MODES[mode]
    return op.name if op.family == "reduction" else op.reduce(case.arguments)
