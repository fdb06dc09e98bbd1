"""Operands with negative strides, as programs over the same elements seen forwards.

No torch tensor has a negative stride, but a pass may walk any tensor backwards.
"""

from typing import Any

from runners.ops.layout import Layout
from runners.ops.program import Program


def forwards(layout: Layout) -> tuple[Layout, int]:
    """The same elements with no negative stride, and how far into those `layout` starts."""
    axes = zip(layout.shape, layout.strides, strict=True)
    start = sum((n - 1) * -stride for n, stride in axes if stride < 0 and n)
    return layout._replace(strides=tuple(map(abs, layout.strides))), start


def on_forward_slots(program: Program) -> Program:
    """`program` for tensors that are the `forwards` views of its arguments."""
    layouts, starts = zip(*map(forwards, program.slots), strict=True)

    def rebased(part: Any) -> Any:
        return part._replace(offset=part.offset + starts[part.slot])

    passes = tuple(step.readdressed(rebased).forwards().simplified() for step in program.passes)
    return program._replace(arguments=layouts[: len(program.arguments)], passes=passes)
