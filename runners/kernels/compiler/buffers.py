"""A chain as one program, in which a new value takes over the memory of one that has died.

That saves allocating it and faulting its pages in, which can cost more than the pass itself.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from runners.kernels.regions.chain import Chain
from runners.ops.layout import Layout
from runners.ops.program import Extra, Pass, Program


def as_program(
    chain: Chain,
    arguments: Mapping[Hashable, Layout],
    made: Mapping[Hashable, Extra],
    outputs: Sequence[Hashable],
) -> Program:
    """`made` has every memory that is no argument. At most one of the `arguments` is written."""
    slots = {memory: slot for slot, memory in enumerate(arguments)}
    used = [[chain.memory(part) for part in (step.target, *step.reads)] for step in chain.passes]
    last_use = {memory: at for at, memories in enumerate(used) for memory in memories}
    last_use |= dict.fromkeys(outputs, len(used))
    holders: list[Hashable] = []

    def can_inherit(heir: Hashable, holder: Hashable, at: int) -> bool:
        (new, constant), (old, held) = made[heir], made[holder]
        if last_use[holder] > at or (constant, held) != (None, None) or new.dtype != old.dtype:
            return False
        alike = new.numel == new.span == old.span == old.numel
        return alike and chain.only_replaces(chain.passes[at], holder)

    for at, memories in enumerate([*used, list(outputs)]):
        for memory in (memory for memory in memories if memory not in slots):
            # The latest to die is the likeliest to be in a cache.
            dead = sorted(holders, key=last_use.__getitem__, reverse=True) if at < len(used) else []
            if (old := next((h for h in dead if can_inherit(memory, h, at)), None)) is None:
                slots[memory] = len(arguments) + len(holders)
                holders.append(memory)
            else:
                slots[memory], holders[holders.index(old)] = slots[old], memory

    def renamed(part: Any) -> Any:
        return part._replace(slot=slots[chain.memory(part)])

    passes = [step.readdressed(renamed) for step in chain.passes]
    passes = [step for step in passes if not _changes_nothing(step)]
    extras, returned = [made[memory] for memory in holders], [slots[m] for m in outputs]
    written = [step.target.slot for step in passes if step.target.slot < len(arguments)]
    if not written and not returned:
        extras.append(Extra(Layout((0,), (1,), "u8")))
    result = (*written, *returned, len(arguments) + len(extras) - 1)[0]
    return Program(tuple(arguments.values()), tuple(extras), tuple(passes), result, tuple(returned))


def _changes_nothing(step: Pass) -> bool:
    return step.combine == "set" and not step.expression and step.factors == (step.target,)
