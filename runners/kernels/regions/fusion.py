"""Lowers a graph to passes, and fuses each pass into the only one that reads its result."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runners.kernels.calls import Call
from runners.kernels.regions.composition import in_pairs, substitute
from runners.kernels.regions.graph import Copy, Graph
from runners.kernels.storage import Storage, storage_of, tensors_in
from runners.kernels.tensors import layout_of, torch_dtype
from runners.ops.layout import Layout, Shape
from runners.ops.program import Access, Extra, Lookup, Pass, Program, starts_with_mean

_COMPLEX_OF = {torch.float32: torch.complex64, torch.float64: torch.complex128}


class FusedPass(NamedTuple):
    """A program of one pass or of one mean, and the values that are its arguments."""

    program: Program
    tensors: list[Tensor]

    @property
    def written(self) -> list[Tensor]:
        return [self.tensors[self.program.result]]


def fuse(graph: Graph, works: Sequence[Call | Copy]) -> list[FusedPass]:
    """The work of the graph's steps, as kernels to run in order."""
    memories = _Memories()
    passes = [step for work in works for step in _lowered(graph, work, memories)]
    lasting = {*graph.captured, *map(storage_of, tensors_in([graph.inputs, graph.result]))}
    while shorter := _fuse_one(passes, memories, lasting):
        passes = shorter
    kernels = []
    while passes:
        # A mean's four passes stay in one program, whose kernel need not round the sums first.
        is_narrow = memories.dtype(passes[0].target).itemsize == 2
        count = 4 if is_narrow and starts_with_mean(passes) else 1
        kernels.append(_kernel(passes[:count], memories))
        del passes[:count]
    return kernels


class _Memories:
    """The slots that all passes share: each is a whole storage, seen as one dtype."""

    def __init__(self) -> None:
        self._slots: list[tuple[torch.UntypedStorage, torch.dtype]] = []
        self._storages: list[Storage] = []

    def add(self, memory: torch.UntypedStorage, dtype: torch.dtype) -> int:
        self._slots.append((memory, dtype))
        self._storages.append(Storage(memory))
        return len(self._slots) - 1

    def dtype(self, access: Access) -> torch.dtype:
        return self._slots[access.slot][1]

    def as_complex(self, slot: int) -> int:
        memory, dtype = self._slots[slot]
        return self.add(memory, _COMPLEX_OF[dtype])

    def storage(self, access: Access | Lookup) -> Storage:
        return self._storages[access.slot]

    def read_by(self, step: Pass) -> list[Storage]:
        """The storage of each factor and of each index."""
        return [*map(self.storage, step.factors), *map(self.storage, step.lookups)]

    def used_by(self, step: Pass) -> list[Storage]:
        return [self.storage(step.target), *self.read_by(step)]

    def view(self, access: Access | Lookup, shape: Shape, strides: Shape) -> Tensor:
        memory, dtype = self._slots[access.slot]
        return torch.empty(0, dtype=dtype, device="meta").set_(
            memory, access.offset, shape, strides
        )


def _lowered(graph: Graph, work: Call | Copy, memories: _Memories) -> Iterator[Pass]:
    program, tensors = work.lower(), work.tensors
    for layout, constant in program.extras:
        dtype = torch_dtype(layout.dtype)
        extra = torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device="meta")
        tensors.append(extra if constant is None else graph.constant(constant, extra))
    slots = [memories.add(tensor.untyped_storage(), tensor.dtype) for tensor in tensors]

    def shared(access: Access | Lookup) -> Access | Lookup:
        offset = access.offset + int(tensors[access.slot].storage_offset())
        return access._replace(slot=slots[access.slot], offset=offset)

    for step in program.passes:
        yield _readdressed(step, shared)


def _fuse_one(passes: list[Pass], memories: _Memories, lasting: set[Storage]) -> list[Pass] | None:
    """`passes` with the first producer that can be fused merged into its consumer."""
    for at, producer in enumerate(passes):
        value = memories.storage(producer.target)
        users = [k for k in range(at + 1, len(passes)) if value in memories.used_by(passes[k])]
        if not users:
            continue
        first, consumer = users[0], passes[users[0]]
        # The producer's reads move to the consumer's time, so nothing up to there may write them.
        sources = memories.read_by(producer)
        if any(memories.storage(step.target) in sources for step in passes[at + 1 : first + 1]):
            continue
        if memories.read_by(consumer).count(value) != 1:
            continue
        for position, factor in enumerate(consumer.factors):
            if memories.storage(factor) != value:
                continue
            if memories.storage(consumer.target) == value:
                # As in `value *= w`, which replaces all that it reads.
                unneeded = consumer.combine == "set" and _same_elements(consumer.target, factor)
            else:
                unneeded = len(users) == 1 and value not in lasting
            if unneeded and (fused := _composed(producer, consumer, position, memories)):
                return [*passes[:at], *passes[at + 1 : first], fused, *passes[first + 1 :]]
    return None


def _same_elements(a: Access, b: Access) -> bool:
    return (a.offset, a.strides, a.lookups) == (b.offset, b.strides, b.lookups)


def _composed(producer: Pass, consumer: Pass, position: int, memories: _Memories) -> Pass | None:
    written, read = memories.dtype(producer.target), memories.dtype(consumer.factors[position])
    if written == read:
        return substitute(producer, consumer, position)
    if _COMPLEX_OF.get(written) == read and (paired := in_pairs(producer, memories.as_complex)):
        return substitute(paired, consumer, position)
    if _COMPLEX_OF.get(read) == written and (paired := in_pairs(consumer, memories.as_complex)):
        return substitute(producer, paired, position)
    return None


def _kernel(steps: Sequence[Pass], memories: _Memories) -> FusedPass:
    """Gives each operand the tightest view that holds it, so that overlap checks are exact."""
    tensors: list[Tensor] = []
    known: dict[int, int] = {}

    def own(step: Pass, access: Access | Lookup) -> Access | Lookup:
        if access.slot in known:
            return access._replace(slot=known[access.slot], offset=0)
        axes = step.reach(access)
        tensors.append(memories.view(access, tuple(n for n, _ in axes), tuple(s for _, s in axes)))
        return access._replace(slot=len(tensors) - 1, offset=0)

    passes = [_readdressed(steps[0], partial(own, steps[0]))]
    result, extras = passes[0].target.slot, []
    if len(steps) > 1:
        # The counts come after three more arguments: the fill's value, the tally's, and its index.
        known |= {steps[0].target.slot: result, steps[1].target.slot: len(tensors) + 3}
        extras.append(Extra(Layout.dense((prod(steps[1].shape),), "i64")))
        passes += [_readdressed(step, partial(own, step)) for step in steps[1:]]
    layouts = tuple(map(layout_of, tensors))
    return FusedPass(Program(layouts, tuple(extras), tuple(passes), result), tensors)


def _readdressed(step: Pass, change: Callable[[Any], Any]) -> Pass:
    """`step` with every access and every lookup put through `change`."""

    def changed(access: Access) -> Access:
        moved: Access = change(access)
        return moved._replace(lookups=tuple(map(change, access.lookups)))

    return step._replace(target=changed(step.target), factors=tuple(map(changed, step.factors)))
