"""Every memory access of one launch: each is checked for bounds at once, and all for races."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runners.worker.interpreter.findings import KernelFault

Kind = Literal["load", "store", "atomic"]
ProgramId = tuple[int, ...]
Integers = NDArray[np.int64]


class Extent(NamedTuple):
    """The addresses from a tensor's first element to the end of its last."""

    start: int
    end: int
    element_size: int


@dataclass
class Event:
    """One load, store or atomic of one program."""

    kind: Kind
    program: ProgramId
    line: str
    addresses: Integers
    width: int
    ordered: bool = False
    """For a store, whether its program released afterwards; else, whether it had acquired."""


class Ledger:
    def __init__(
        self,
        kernel: str,
        tensors: Mapping[str, Extent],
        pointed_at: Callable[[], Mapping[str, Extent]],
    ) -> None:
        self._kernel = kernel
        self._tensors, self._pointed_at = dict(tensors), pointed_at
        self._events: list[Event] = []
        self._unreleased: list[Event] = []
        self._acquired = False
        self.program: ProgramId = ()

    def begin(self, program: ProgramId) -> None:
        self.program, self._acquired, self._unreleased = program, False, []

    def record(self, kind: Kind, line: str, addresses: Integers, width: int) -> None:
        """Notes an access that is about to happen, or refuses it if it is out of bounds."""
        if not (inside := self._inside(addresses, width)).all():
            self._tensors.update(self._pointed_at())
            inside = self._inside(addresses, width)
        if not inside.all():
            # The lanes that are in bounds show which tensor was meant.
            where = self._place(int(addresses[~inside][0]), int(addresses[inside.argmax()]))
            raise self.fault(line, f"stray {kind} at {where}; mask it or correct its offsets")
        event = Event(
            kind, self.program, line, addresses, width, kind != "store" and self._acquired
        )
        self._events.append(event)
        if kind == "store":
            self._unreleased.append(event)

    def _inside(self, addresses: Integers, width: int) -> NDArray[np.bool_]:
        inside = np.zeros(addresses.shape, dtype=bool)
        for start, end, _ in self._tensors.values():
            inside |= (start <= addresses) & (addresses <= end - width)
        return inside

    def synchronise(self, acquires: bool, releases: bool) -> None:
        """Notes the ordering of an atomic: a lock or a counter makes plain accesses safe."""
        self._acquired |= acquires
        if releases:
            for event in self._unreleased:
                event.ordered = True
            self._unreleased = []

    def fault(self, line: str, problem: str) -> KernelFault:
        return KernelFault(f"{self._kernel} ({line}), program {self.program}: {problem}")

    def check_races(self) -> None:
        """Raises if one program's plain store meets another's load or atomic.

        Two plain stores may meet, as duplicate indices make them. So may a load and an atomic,
        as in a compare-and-swap loop.
        """
        stores = [e for e in self._events if e.kind == "store"]
        others = [e for e in self._events if e.kind != "store"]
        for writers, readers in (
            ([e for e in stores if not e.ordered], others),
            ([e for e in stores if e.ordered], [e for e in others if not e.ordered]),
        ):
            if meeting := _meeting(writers, readers):
                address, writer, reader = meeting
                raise KernelFault(
                    f"{self._kernel}: race on {self._place(address, address)}, between the store"
                    f" of program {writer.program} ({writer.line}) and the {reader.kind} of program"
                    f" {reader.program} ({reader.line}); use an atomic, or one program an element"
                )

    def _place(self, address: int, near: int) -> str:
        if not self._tensors:
            return f"address {address:#x}"
        name, (start, end, size) = min(
            self._tensors.items(),
            key=lambda item: max(item[1].start - near, near - item[1].end + 1),
        )
        return f"offset {(address - start) // size} of `{name}` ({(end - start) // size} elements)"


def _meeting(writers: list[Event], readers: list[Event]) -> tuple[int, Event, Event] | None:
    """An address that a writer shares with a reader of another program, and those two."""
    if not writers or not readers:
        return None
    events = writers + readers
    unit = min(event.width for event in events)
    numbers = {program: n for n, program in enumerate({event.program for event in events})}
    written, writer = _units(writers, unit)
    read, reader = _units(readers, unit)
    writing = np.array([numbers[event.program] for event in writers])[writer]
    reading = np.array([numbers[event.program] for event in readers])[reader]
    order = np.lexsort((writing, written))
    first, past = (np.searchsorted(written[order], read, side) for side in ("left", "right"))
    shared = np.flatnonzero(first < past)
    # An address's writers are sorted by program: if any differs from the reader, an end one does.
    for end in (order[first[shared]], order[past[shared] - 1]):
        for i in np.flatnonzero(writing[end] != reading[shared])[:1]:
            return int(read[shared[i]]), writers[writer[end[i]]], readers[reader[shared[i]]]
    return None


def _units(events: Sequence[Event], unit: int) -> tuple[Integers, Integers]:
    """Each `unit` bytes that the events touch, and the position of the event that touches it."""
    touched = [(e.addresses[:, None] + np.arange(0, e.width, unit)).ravel() for e in events]
    return np.concatenate(touched), np.repeat(np.arange(len(events)), [len(t) for t in touched])
