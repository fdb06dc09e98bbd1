"""Carries out the referee's `Script` around each timed call. The referee judges the readings."""

import mmap
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Protocol

from runners.worker.arena import Allotment
from runners.worker.protocol import Patch, Script

Action = Callable[[], object]
Reader = Callable[[], Callable[[], bytes]]
"""Takes the values at once, and gives what fetches them later."""
Probe = tuple[str, int, bytes]

READ_SHARE = 0.25
"""Of the calls that count, those made on a variant that the backend has met. The others get a
random part of its changes, so that not even a cache of whole inputs decides a median."""


class Memory(Protocol):
    """The operands' bytes. Whatever takes time is done when a function is made, not called."""

    def writer(self, spans: Sequence[tuple[slice, bytes]]) -> Action: ...
    def reader(self, spans: Sequence[slice]) -> Reader: ...
    def restorer(self, span: slice) -> Action: ...


class Results(Protocol):
    """The tensors that calls return."""

    held: object
    """The last call's."""

    def writer(self, probes: Sequence[Probe]) -> Action: ...
    def reader(self, probes: Sequence[Probe]) -> Reader: ...


class HostMemory:
    def __init__(self, mapping: mmap.mmap) -> None:
        self._mapping = mapping

    def writer(self, spans: Sequence[tuple[slice, bytes]]) -> Action:
        def write(mapping: mmap.mmap = self._mapping) -> None:
            for span, value in spans:
                mapping[span] = value

        return write

    def reader(self, spans: Sequence[slice]) -> Reader:
        # Nothing here lets go of the GIL, which would give a late thread its chance to finish.
        return lambda: b"".join(map(self._mapping.__getitem__, spans)).__bytes__

    def restorer(self, span: slice) -> Action:
        return self.writer([(span, self._mapping[span])])


class Prober:
    def __init__(
        self,
        script: Script,
        allotments: Mapping[str, Allotment],
        memory: Memory,
        results: Results,
        returned: Callable[[str, int], tuple[str, int] | None],
    ) -> None:
        """`returned` gives the result, and the position in it, that a probe stands for, if any."""
        self.results, self.most_calls = results, script.most_calls
        self._memory, self._dice = memory, Random()
        self._changes, self._resets, self._readers = [], [], []

        def located(patch: Patch) -> tuple[slice, bytes, bytes]:
            span = allotments[patch.name].element(patch.position)
            return span, bytes.fromhex(patch.old), bytes.fromhex(patch.new)

        for variant in script.variants:
            self._changes.append([list(map(located, change)) for change in variant.changes])
            own, theirs = [], []
            for name, position, value in variant.probes:
                if place := returned(name, position):
                    theirs.append((*place, bytes.fromhex(value)))
                else:
                    own.append((allotments[name].element(position), bytes.fromhex(value)))
            self._resets.append((results.writer(theirs), memory.writer(own)))
            self._readers.append((results.reader(theirs), memory.reader([at for at, _ in own])))
        patches = [patch for changes in self._changes for change in changes for patch in change]
        self.settle = memory.writer([(span, old) for span, old, _ in patches])
        """Takes back every change, also those that another backend's worker has left."""
        restored = (allotments[name] for name in script.written if script.most_calls)
        self._restores = [memory.restorer(slice(each.start, each.end)) for each in restored]
        self._undo: list[tuple[slice, bytes]] = []
        self._turn = self._calls = 0
        self._last: object = None
        self._taken: list[tuple[int, list[Callable[[], bytes]]]] = []

    def begin(self) -> None:
        """Starts a slice."""
        self.settle()
        self._calls = self.most_calls or 0

    def restore_for(self, calls: int) -> Action:
        """What keeps updated operands from overflowing in so many more calls."""
        self._calls += calls
        if self.most_calls is None or self._calls <= self.most_calls:
            return lambda: None
        self._calls = calls
        return lambda: [restore() for restore in self._restores]

    def around(self, calls: int, counted: bool, read: bool = True) -> tuple[Action, Action]:
        """What to do just before so many calls, and just after them. `read` allows a reading."""
        number = self._turn % len(self._changes)
        unseen = self._turn < len(self._changes)
        read &= calls == 1 and (unseen or not counted or self._dice.random() < READ_SHARE)
        if repeats := bool(self._changes[number]) and self._last == self._changes[number]:
            read = False  # no call gets the inputs of the one before
        self._turn += read or not (repeats or unseen)
        changes = [change for change in self._changes[number] if read or self._dice.random() < 0.5]
        if changes == self._last and not read:
            changes = changes[1:] or self._changes[number][len(changes) :][:1]
        self._last = changes
        patches = [patch for change in changes for patch in change]
        spans = {span.start: (span, value) for span, value in self._undo}
        spans |= {span.start: (span, new) for span, _, new in patches}
        self._undo = [(span, old) for span, old, _ in patches]
        changed = self._memory.writer(list(spans.values()))
        steps = [self.restore_for(calls), *self._resets[number], changed]
        readers = self._readers[number]

        def before() -> None:
            for step in steps:
                step()

        def after() -> None:
            if read:
                self._taken.append((number, [reader() for reader in readers]))

        return before, after

    def readings(self) -> tuple[tuple[int, str], ...]:
        """Those that were taken since the last time, without repeats."""
        taken, self._taken = self._taken, []
        found = ((number, b"".join(fetch() for fetch in parts).hex()) for number, parts in taken)
        return tuple(dict.fromkeys(found))


class NoProber:
    """For the limit, which has no result."""

    most_calls = None
    held: object = None

    def __init__(self) -> None:
        self.results = self

    def begin(self) -> None: ...

    def restore_for(self, calls: int) -> Action:
        return self.begin

    def around(self, calls: int, counted: bool, read: bool = True) -> tuple[Action, Action]:
        return self.begin, self.begin

    def readings(self) -> tuple[tuple[int, str], ...]:
        return ()
