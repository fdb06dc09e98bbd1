"""A computation as a list of moves, and the bytes that a perfect kernel needs for it.

The count walks backwards from what the computation leaves behind, keeping for each storage the
bytes whose values are still wanted. What is wanted at the start is what must be read.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from runners.kernels.calls import Call
from runners.kernels.storage import Storage, tensors_in
from runners.kernels.tensors import torch_dtype
from runners.ops import OPS
from runners.ops.byteset import EMPTY, ByteSet
from runners.ops.layout import Layout, Shape
from runners.ops.program import Access
from runners.worker.traffic.reach import Reach


class Traffic(NamedTuple):
    read: int
    written: int
    updated: int = 0
    """Those that are both."""

    @property
    def total(self) -> int:
        return self.read + self.written


class Move(NamedTuple):
    target: Reach | None
    """None when the values leave for Python, which may use them all."""
    sources: tuple[Reach, ...]
    pointwise: bool
    """Whether each point of the target needs only the same point of each source."""


def moves_of(call: Call) -> tuple[list[Move], Tensor]:
    """The moves of one call, from its lowered program, and the tensor that holds its result."""
    if call.op.family not in ("read", "write"):
        return _whole_moves(call)
    # Addresses do not depend on the dtype, so one that every op takes stands in for all the data.
    program = call.lower(data_dtype="f32")
    slots = [*call.tensors, *(_placeholder(extra.layout, call.dtype) for extra in program.extras)]

    @cache
    def reach(access: Access, shape: Shape) -> Reach:
        return Reach.of_access(access, shape, slots)

    moves = []
    for step in program.passes:
        # The division that ends a mean changes only elements that the sum has just written.
        if step.combine == "divide":
            continue
        read = list(step.factors) if step.combine == "set" else [step.target, *step.factors]
        lookups = [lookup for access in (step.target, *step.factors) for lookup in access.lookups]
        read += [Access(lookup.slot, lookup.strides, offset=lookup.offset) for lookup in lookups]
        sources = tuple(reach(access, step.shape) for access in read)
        moves.append(Move(reach(step.target, step.shape), sources, pointwise=True))
    return moves, slots[program.result]


def _whole_moves(call: Call) -> tuple[list[Move], Tensor]:
    """An op that needs all of its operands, but for the rows of a table that no bag names."""
    operands = dict(call.arguments)
    target = operands[call.op.target] if call.op.in_place else operands.pop(call.op.target)
    if target is None:
        program = call.lower()
        new = program.slots[program.result]
        target = _placeholder(new, torch_dtype(new.dtype))
    sources = rows_of(operands.pop("input"), operands["index"]) if call.op.picks else []
    sources += map(Reach.whole, tensors_in(operands))
    return [Move(Reach.whole(target), tuple(sources), pointwise=False)], target


def rows_of(table: Tensor, index: Tensor) -> list[Reach]:
    moves, _ = moves_of(Call.of(OPS["embedding"], {"input": table, "index": index}))
    return [move.sources[0] for move in moves]


def count(
    moves: Sequence[Move], outputs: Iterable[Reach], existing: Collection[Storage]
) -> Traffic:
    """The traffic of `moves`, where the storages in `existing` were there before and stay."""
    returned: dict[Storage, ByteSet] = defaultdict(lambda: EMPTY)
    for output in outputs:
        if output.storage not in existing:
            returned[output.storage] |= output.touched
    wanted: dict[Storage, ByteSet] = defaultdict(lambda: EMPTY)
    for target, _, _ in moves:
        if target and (target.storage in existing or target.storage in returned):
            wanted[target.storage] |= target.touched
    for storage, view in returned.items():
        # An output that no move wrote was filled by other means, such as NumPy.
        wanted[storage] = wanted[storage] & view if storage in wanted else view
    written = sum(part.size for part in wanted.values())
    targets = {storage: part for storage, part in wanted.items() if storage in existing}
    for move in reversed(moves):
        _undo(move, wanted)
    read = sum(part.size for storage, part in wanted.items() if storage in existing)
    updated = sum((part & wanted[storage]).size for storage, part in targets.items())
    return Traffic(read, written, updated)


def _undo(move: Move, wanted: dict[Storage, ByteSet]) -> None:
    """Turns what is wanted after `move` into what is wanted before it."""
    target, reads = move.target, (source.touched for source in move.sources)
    if target:
        supplied = wanted[target.storage] & target.touched
        if not supplied.size:
            return
        wanted[target.storage] -= target.touched
        if move.pointwise and supplied.size < target.touched.size:
            reads = (source.touched_for(target, supplied) for source in move.sources)
    for source, part in zip(move.sources, reads, strict=True):
        wanted[source.storage] |= part


def _placeholder(layout: Layout, dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device="meta")
