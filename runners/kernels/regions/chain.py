"""The passes of many calls in order, all addressing whole memories through one list of slots."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from runners.ops.program import Access, Extra, Lookup, Pass, Program


class Start(NamedTuple):
    """Where the first element of a tensor lies."""

    memory: Hashable
    offset: int


class Chain:
    def __init__(self) -> None:
        self.passes: list[Pass] = []
        self.extras: dict[Hashable, Extra] = {}
        """The memories that the programs asked for."""
        self._slots: list[tuple[Hashable, str]] = []
        self._numbers: dict[tuple[Hashable, str], int] = {}

    def add(self, program: Program, arguments: Sequence[Start]) -> None:
        extras = {object(): extra for extra in program.extras}
        self.extras.update(extras.items())
        starts = [*arguments, *(Start(memory, 0) for memory in extras)]

        def shared(part: Any) -> Any:
            memory, offset = starts[part.slot]
            slot = self.slot(memory, program.slots[part.slot].dtype)
            return part._replace(slot=slot, offset=part.offset + offset)

        self.passes += [step.readdressed(shared) for step in program.passes]

    def slot(self, memory: Hashable, dtype: str) -> int:
        """The slot that is this memory seen as this dtype."""
        if (key := (memory, dtype)) not in self._numbers:
            self._numbers[key] = len(self._slots)
            self._slots.append(key)
        return self._numbers[key]

    def memory(self, part: Access | Lookup) -> Hashable:
        return self._slots[part.slot][0]

    def dtype(self, part: Access | Lookup) -> str:
        return self._slots[part.slot][1]

    def reads(self, step: Pass, memory: Hashable) -> list[Access | Lookup]:
        return [part for part in step.reads if self.memory(part) == memory]

    def only_replaces(self, step: Pass, memory: Hashable) -> bool:
        """Whether `step` could write over `memory`: it reads only the element that it sets."""
        target, reads = step.target, self.reads(step, memory)
        if reads and (step.is_shared or target.lookups):
            return False
        alike = (f for f in step.factors if self.dtype(f) == self.dtype(target))
        return reads == [f for f in alike if self.memory(f) == memory and f.is_placed_as(target)]
