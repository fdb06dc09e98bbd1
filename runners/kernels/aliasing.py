"""When the tensor that a program writes may share memory with one that it reads."""

from collections.abc import Sequence

from runners.ops import OperandError
from runners.ops.layout import Layout
from runners.ops.overlap import overlap
from runners.ops.program import Program


def may_be_result(program: Program, slot: int) -> bool:
    """Whether the program reads an element of `slot` only to overwrite that very element."""
    if program.result >= len(program.arguments) or slot == program.result:
        return False
    if program.slots[slot].dtype != program.slots[program.result].dtype:
        return False
    for position, step in enumerate(program.passes):
        target = step.target
        if any(part.slot == slot for part in step.reads[len(step.factors) :]):
            return False
        for access in (factor for factor in step.factors if factor.slot == slot):
            if position or target.slot != program.result or step.is_shared:
                return False
            if access.lookups or not access.is_placed_as(target):
                return False
    return True


def refuse_overlap(names: Sequence[str], target: Layout, other: Layout, distance: int) -> None:
    """Refuses an operand, `distance` bytes after the target, that a write could clobber."""
    if overlap(target, other, distance):
        raise OperandError(names[0], f"shares memory with {names[1]}; clone one of them")
