"""What a source is found to hold, as plain values. Nothing here imports torch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any

from runners.ops.layout import DTYPES, Layout

COMPUTE = "matmul, convolution and attention"
SETUP = "building the model"
"""Reasons to leave calls out that also keep them out of the time which the cases are to cover."""


class CaptureError(Exception):
    """A source cannot be read, or its config cannot be written. The message says what to do."""


class LeftOut(Exception):
    """A call cannot be a case. The message says why."""


@dataclass(frozen=True)
class View:
    """A tensor of a call. Its `repr` leaves out what may differ between like calls."""

    layout: Layout
    offset: int = field(default=0, repr=False)
    is_index: bool = False
    high: int | None = None
    """For a region's index that is to be drawn, the number of positions that it chooses from."""
    values: Any = field(default=None, repr=False)
    """A real index as a NumPy array, with each expanded axis cut to one element."""
    range: tuple[float, float] | None = None
    """For data that its operator takes only within bounds."""


@dataclass(frozen=True)
class Spelling:
    """A call as a case."""

    op: str
    arguments: dict[str, Any]
    """The case's keys. A region has `args`."""
    parameters: tuple[str, ...] = ()
    body: str = ""
    """With `parameters`, a region's function."""
    new_bytes: int = 0
    """The size of the largest tensor that the call makes."""

    @property
    def views(self) -> Iterator[View]:
        for value in self.arguments.values():
            items = value if isinstance(value, list) else [value]
            yield from (item for item in items if isinstance(item, View))


@dataclass
class Group:
    """Calls that are alike."""

    operator: str
    outcome: Spelling | str
    """The case, or why there is none."""
    device: str = "cpu"
    nbytes: int = 0
    """Roughly what one call reads and writes."""
    makers: Counter[str] = field(default_factory=Counter)
    """How many of the calls each module or function made."""
    time: float = 0.0
    """Of all the calls, in microseconds."""
    variants: int = 1
    """How many slightly different calls it stands for."""

    @property
    def calls(self) -> int:
        return self.makers.total()

    @property
    def estimate(self) -> float:
        """Its time by its bytes. Only the ratio matters: 5 us for a call, and 20 GB/s."""
        return self.calls * (5 + self.nbytes / 20e3)


@dataclass
class Findings:
    groups: list[Group]
    device: str | None
    """Where the program ran, if the source says."""
    timed: bool = True
    """False if the groups' times are estimates."""
    threads: int | None = None
    """Given only by a program that ran here."""
    notes: list[str] = field(default_factory=list)


def stored_bytes(layout: Layout) -> int:
    axes = zip(layout.shape, layout.strides, strict=True)
    return prod(extent for extent, stride in axes if stride) * DTYPES[layout.dtype].size
