"""The slot plan: where each value of a graph lives, with temporaries sharing memory over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from runners.kernels.regions.graph import Graph, Step
from runners.kernels.regions.launches import FusedPass
from runners.kernels.storage import Storage, storage_of, tensors_in

Role = Literal["constant", "input", "mutated", "output", "temporary"]


class Place(NamedTuple):
    role: Role
    slot: int | None = None
    """Which of the plan's buffers holds it. None for memory that exists already."""


@dataclass(frozen=True)
class SlotPlan:
    places: dict[Storage, Place]
    """A view has the place of its storage."""
    sizes: list[int]
    """The bytes of each slot."""
    temp_bytes_no_reuse: int

    @property
    def temp_bytes(self) -> int:
        slots = {slot for role, slot in self.places.values() if role == "temporary"}
        return sum(size for slot, size in enumerate(self.sizes) if slot in slots)


def plan_slots(graph: Graph, steps: Sequence[Step | FusedPass]) -> SlotPlan:
    """Places for the values of `steps`, which are the graph's own or its fused kernels."""
    places = dict.fromkeys(graph.captured, Place("constant"))
    places |= dict.fromkeys(map(storage_of, graph.inputs), Place("input"))
    for step in steps:
        places |= dict.fromkeys(places.keys() & map(storage_of, step.written), Place("mutated"))
    sizes: list[int] = []
    for output in tensors_in(graph.result):
        if storage_of(output) not in places:
            places[storage_of(output)] = Place("output", len(sizes))
            sizes.append(output.untyped_storage().nbytes())

    last_use = {storage_of(t): at for at, step in enumerate(steps) for t in step.tensors}
    busy_until: dict[int, int] = {}
    no_reuse = 0
    for at, step in enumerate(steps):
        for tensor in step.tensors:
            storage, size = storage_of(tensor), tensor.untyped_storage().nbytes()
            if storage not in places:
                slot = _claim([s for s, until in busy_until.items() if until < at], sizes, size)
                places[storage] = Place("temporary", slot)
                busy_until[slot] = last_use[storage]
                no_reuse += size
    return SlotPlan(places, sizes, no_reuse)


def _claim(free: list[int], sizes: list[int], size: int) -> int:
    """The smallest free slot that fits, or else the largest one grown to fit, or a new one."""
    if not free:
        sizes.append(size)
        return len(sizes) - 1
    slot = min(free, key=lambda slot: (sizes[slot] < size, abs(sizes[slot] - size)))
    sizes[slot] = max(sizes[slot], size)
    return slot
