"""Checks a program that the op table did not lower, since kernels take it on trust."""

from collections.abc import Iterable, Sequence
from typing import get_args

from runners.ops.layout import DTYPES, Layout
from runners.ops.overlap import overlaps_itself
from runners.ops.program import Access, Combine, Lookup, Pass, Program, starts_with_mean


def verify(program: Program) -> None:
    """Raises a ValueError unless every pass stays inside its slots, and writes only its own."""
    slots, first = program.slots, len(program.arguments)
    for slot, layout in enumerate(slots):
        sound = layout.dtype in DTYPES and len(layout.shape) == len(layout.strides)
        if not sound or min((*layout.shape, *layout.strides), default=0) < 0:
            raise ValueError(f"slot {slot}: no tensor has the layout {layout}")
    scratch = set()
    for slot, (layout, constant) in enumerate(program.extras, first):
        if constant is None:
            scratch.add(slot)
        elif layout.shape:
            raise ValueError(f"slot {slot}: a constant has no axes, but this has {layout.shape}")
    if not (0 <= program.result < first or program.result in scratch):
        raise ValueError(f"the result, slot {program.result}, is no argument and no new tensor")
    constants = set(range(first, len(slots))) - scratch
    for position, step in enumerate(program.passes):
        if step.target.slot not in {program.result, *scratch}:
            fault: str | None = f"it writes slot {step.target.slot}, which is not the result"
        elif any(lookup.slot in constants for lookup in step.lookups):
            fault = "an index is a constant; add it to the offset"
        else:
            fault = _stray_access(step, slots) or _wrong_arithmetic(step, slots) or _race(step)
        if fault:
            raise ValueError(f"pass {position}: {fault}")
    for position in range(len(program.passes)):
        if starts_with_mean(passes := program.passes[position:]) and not _is_whole_mean(passes):
            raise ValueError(f"pass {position}: its mean divides other elements than it sums")


def _is_whole_mean(passes: Sequence[Pass]) -> bool:
    ends = (passes[0], passes[3])
    summed, divided = ((step.target.offset, _merged(step.reach(step.target))) for step in ends)
    return summed == divided


def _stray_access(step: Pass, slots: tuple[Layout, ...]) -> str | None:
    if min(step.shape, default=1) < 1:
        return f"its shape {step.shape} is empty"
    if any(min((n for n, _ in lookup.digits), default=0) < 1 for lookup in step.lookups):
        return "an index has nothing to choose from"
    operands: list[Access | Lookup] = [step.target, *step.factors, *step.lookups]
    for operand in operands:
        if not 0 <= operand.slot < len(slots):
            return f"there is no slot {operand.slot}"
        if len(operand.strides) != len(step.shape):
            return f"the strides {operand.strides} do not go with its shape {step.shape}"
        if not _inside(operand.offset, step.reach(operand), slots[operand.slot]):
            return f"it reaches outside slot {operand.slot}, which is {slots[operand.slot]}"
    return None


def _wrong_arithmetic(step: Pass, slots: tuple[Layout, ...]) -> str | None:
    dtype, combine = slots[step.target.slot].dtype, step.combine
    if combine not in get_args(Combine):
        return f"{combine!r} is not one of {', '.join(get_args(Combine))}"
    if not 1 <= len(step.factors) <= (2 if combine in ("set", "add") else 1):
        return f"{combine} cannot take {len(step.factors)} factors"
    if combine in ("max", "min") and DTYPES[dtype].kind == "complex":
        return f"{combine} needs an order, and {dtype} has none"
    if step.target.conj or step.target.neg:
        return "a target cannot be conjugated or negated"
    wanted = [(factor.slot, ["i64" if combine == "divide" else dtype]) for factor in step.factors]
    for slot, dtypes in wanted + [(lookup.slot, ["i32", "i64"]) for lookup in step.lookups]:
        if (found := slots[slot].dtype) not in dtypes:
            return f"slot {slot} has dtype {found}, not {' or '.join(dtypes)}"
    return None


def _race(step: Pass) -> str | None:
    target, axes = step.target, step.reach(step.target)
    if overlaps_itself(Layout(tuple(n for n, _ in axes), tuple(s for _, s in axes), "i64")):
        return "several positions of its target share one address"
    if step.combine == "divide" and (step.is_shared or target.lookups):
        return "a division takes each element of its target once, with no index"
    rereads = [f._replace(conj=False, neg=False) for f in step.factors if f.slot == target.slot]
    if any(lookup.slot == target.slot for lookup in step.lookups) or any(
        step.is_shared or target.lookups or factor != target for factor in rereads
    ):
        return "it reads elements of its target that it may have written"
    return None


def _inside(offset: int, axes: list[tuple[int, int]], layout: Layout) -> bool:
    """Whether all that the (extent, stride) `axes` reach from `offset` are elements of `layout`,
    and none lies in its gaps. Each move is spelt in steps along the layout's own axes."""
    if not layout.numel:
        return False
    strides, room = _merged(zip(layout.shape, layout.strides, strict=True))
    for moves, distance in [(1, offset), *((n - 1, stride) for n, stride in axes if n > 1)]:
        if distance < 0:
            return False
        for at in reversed(range(len(strides))):
            steps, distance = divmod(distance, strides[at])
            room[at] -= moves * steps
        if distance:
            return False
    return min(room, default=0) >= 0


def _merged(axes: Iterable[tuple[int, int]]) -> tuple[list[int], list[int]]:
    """Ascending strides and the last position along each, with axes that leave no gap joined."""
    kept: list[int] = []
    lasts: list[int] = []
    for stride, n in sorted((s, n) for n, s in axes if s and n > 1):
        if kept and stride % kept[-1] == 0 and stride <= kept[-1] * (lasts[-1] + 1):
            lasts[-1] += (n - 1) * stride // kept[-1]
        else:
            kept.append(stride)
            lasts.append(n - 1)
    return kept, lasts
