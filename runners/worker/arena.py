"""Where a case's operands lie in the memory file that all workers map."""

import mmap
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from runners.ops import OPS
from runners.ops.layout import DTYPES
from runners.worker import linux
from runners.worker.case import Case, Operand

GUARD = 4096
"""Bytes of poison on each side of a storage: one page, which also keeps storages page-aligned."""


class Allotment(NamedTuple):
    """The storage of one operand. `start` and `size` are in bytes."""

    name: str
    operand: Operand
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size

    def element(self, position: int) -> slice:
        """The bytes of one element of the storage."""
        size = DTYPES[self.operand.layout.dtype].size
        return slice(self.start + position * size, self.start + (position + 1) * size)

    @property
    def guard_end(self) -> int:
        return -(-self.end // GUARD) * GUARD + GUARD


def operands(case: Case) -> Iterator[tuple[str, Operand]]:
    """Each tensor argument, with a name such as `lhs`, `indices[1]` or `kwargs[mask]`."""
    found: list[tuple[str, Operand]] = []
    _replaced(case, lambda *named: found.append(named))
    return iter(found)


def arguments_with(case: Case, value_of: Callable[[str], Any]) -> dict[str, Any]:
    """The case's arguments, with each operand replaced by the value for its name."""
    return _replaced(case, lambda name, _: value_of(name))


def _replaced(case: Case, change: Callable[[str, Operand], Any]) -> dict[str, Any]:
    def replaced(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(replaced(f"{name}[{at}]", item) for at, item in enumerate(value))
        if isinstance(value, dict):
            return {key: replaced(f"{name}[{key}]", item) for key, item in value.items()}
        return change(name, value) if isinstance(value, Operand) else value

    return {name: replaced(name, value) for name, value in case.arguments.items()}


def target_name(case: Case) -> str | None:
    """The operand that the op writes. A region returns tensors of its own instead."""
    return OPS[case.op].target if case.op in OPS else None


def allotments(case: Case) -> dict[str, Allotment]:
    placed, start = {}, GUARD
    for name, operand in operands(case):
        size = operand.elements * DTYPES[operand.layout.dtype].size
        placed[name] = Allotment(name, operand, start, size)
        start = placed[name].guard_end
    return placed


def arena_bytes(case: Case) -> int:
    return max((allotment.guard_end for allotment in allotments(case).values()), default=GUARD)


class Pages:
    """This process's mapping of the memory file, kept from case to case."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._mapping: mmap.mmap | None = None

    def mapped(self, size: int) -> mmap.mmap:
        """At least `size` bytes, already in the page tables so that no timed call faults."""
        if self._mapping is None or len(self._mapping) < size:
            self._mapping = None  # unmap first, or the pages count twice against this process
            self._mapping = mmap.mmap(self._descriptor, size, linux.MAP_READY)
        return self._mapping

    def whole(self) -> mmap.mmap:
        """Another mapping, of all of the file, whose pages are faulted in as they are used."""
        return mmap.mmap(self._descriptor, os.fstat(self._descriptor).st_size)
