"""Checks a program that the op table did not lower, since kernels take it on trust."""

from collections.abc import Iterable, Sequence
from typing import get_args

from runners.ops.expression import ARITY, COMPARISONS, REDUCTIONS, UNDEFINED, Node, held
from runners.ops.layout import DTYPES, Layout
from runners.ops.overlap import overlaps_itself
from runners.ops.program import Access, Combine, Lookup, Pass, Program, starts_with_mean
from runners.ops.promotion import REAL_OF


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
    if not scratch.issuperset(program.returned):
        raise ValueError(f"the slots {program.returned} are not all new tensors")
    constants = set(range(first, len(slots))) - scratch
    for position, step in enumerate(program.passes):
        if step.target.slot not in {program.result, *scratch}:
            fault: str | None = f"it writes slot {step.target.slot}, which is not the result"
        elif any(part.slot in constants for part in step.reads[len(step.factors) :]):
            fault = "an index is a constant; add it to the offset"
        else:
            fault = _stray_access(step, slots) or _wrong_arithmetic(step, slots)
            fault = fault or _wrong_rows(step) or _race(step)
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
    for window in (*step.windows, *(w for factor in step.factors for w in factor.windows)):
        if sorted(window.strides) != [0] * (len(step.shape) - 1) + [1]:
            return f"{window} is not on one axis of its shape {step.shape}"
        if not 0 <= window.start < window.stop <= step.shape[window.axis]:
            return f"{window} is not a part of its shape {step.shape}"
    accesses = [step.target, *step.factors, *([step.segments] if step.segments else [])]
    operands: list[tuple[Access, Access | Lookup]] = [(access, access) for access in accesses]
    for access, operand in operands + [(a, lookup) for a in accesses for lookup in a.lookups]:
        if not 0 <= operand.slot < len(slots):
            return f"there is no slot {operand.slot}"
        if len(operand.strides) != len(step.shape):
            return f"the strides {operand.strides} do not go with its shape {step.shape}"
        if not _inside(*step.fenced(operand, access.windows), slots[operand.slot]):
            return f"it reaches outside slot {operand.slot}, which is {slots[operand.slot]}"
    return None


def _wrong_arithmetic(step: Pass, slots: tuple[Layout, ...]) -> str | None:
    dtype, combine = slots[step.target.slot].dtype, step.combine
    if combine not in get_args(Combine):
        return f"{combine!r} is not one of {', '.join(get_args(Combine))}"
    if step.expression:
        if fault := _wrong_expression(step, slots):
            return fault
    elif not 1 <= len(step.factors) <= (2 if combine in ("set", "add") else 1):
        return f"{combine} cannot take {len(step.factors)} factors"
    elif DTYPES[dtype].size == 1 or any(factor.windows for factor in step.factors):
        return "single bytes and windows need an expression"
    if combine in ("max", "min") and DTYPES[dtype].kind == "complex":
        return f"{combine} needs an order, and {dtype} has none"
    if step.target.conj or step.target.neg or step.target.windows:
        return "a target cannot be conjugated, negated or put in a window"
    wanted = [(factor.slot, ["i64" if combine == "divide" else dtype]) for factor in step.factors]
    indices = [(part.slot, ["i32", "i64"]) for part in step.reads[len(step.factors) :]]
    for slot, dtypes in indices if step.expression else wanted + indices:
        if (found := slots[slot].dtype) not in dtypes:
            return f"slot {slot} has dtype {found}, not {' or '.join(dtypes)}"
    return None


def _wrong_expression(step: Pass, slots: tuple[Layout, ...]) -> str | None:
    dtype = slots[step.target.slot].dtype
    for at, node in enumerate(step.expression):
        if node.dtype not in DTYPES or not _is_typed(node, step.expression[:at], step, slots):
            return f"{node} does not fit its operands"
    if step.combine != "set":
        same = held(step.expression[-1].dtype) == held(dtype) and DTYPES[dtype].size > 1
        if step.combine == "divide" or not same:
            return f"{step.combine} cannot take that expression to {dtype}"
    return None


def _is_typed(node: Node, earlier: Sequence[Node], step: Pass, slots: tuple[Layout, ...]) -> bool:
    op, dtype, args = node
    match op:
        case "load":
            return (dtype, args) in [
                (slots[f.slot].dtype, (k,)) for k, f in enumerate(step.factors)
            ]
        case "constant":
            return (dtype, len(args)) in (("i64", 1), ("f64", 1), ("c128", 2))
        case "inside":
            return dtype == "bool" and args in [(k,) for k in range(len(step.windows))]
        case "count":
            return dtype == "i64" and bool(step.reduced)
    if len(args) != ARITY.get(op) or not all(0 <= at < len(earlier) for at in args):
        return False
    taken = {held(earlier[at].dtype) for at in args[op == "where" :]}
    own = taken.pop()
    gives = "bool" if op in COMPARISONS else REAL_OF.get(own, own) if op == "abs" else own
    return not taken and (op == "cast" or dtype == gives) and op not in UNDEFINED[DTYPES[own].kind]


def _wrong_rows(step: Pass) -> str | None:
    if any(node.op in REDUCTIONS for node in step.expression) != any(step.reduced):
        return "a reduction and the axes of its rows go together"
    if not step.reduced:
        return "only rows can have segments" if step.segments else None
    if len(step.reduced) != len(step.shape) or step.combine != "set" or step.target.lookups:
        return "a reduction marks each axis, and only stores, with no index"
    moves = {bool(s) for s, in_row in zip(step.target.strides, step.reduced, strict=True) if in_row}
    varies: list[bool] = []
    for node in step.expression:
        own = node.op in ("load", "inside") and _moves_in_rows(step, node)
        varies.append(own or (node.op not in REDUCTIONS and any(varies[k] for k in node.operands)))
    if step.is_shared or len(moves) > 1 or (moves == {False} and varies[-1]):
        return "several values go to one element of its target"
    if step.segments and (step.reduced != (0, 1, 0) or moves == {True}):
        return "segments are for rows of the middle one of three axes, with one result each"
    return None


def _moves_in_rows(step: Pass, node: Node) -> bool:
    (at,) = node.args
    if node.op == "inside":
        vectors = [step.windows[at].strides]
    else:
        factor = step.factors[at]
        vectors = [factor.strides, *(k.strides for k in factor.lookups)]
    return any(s and in_row for v in vectors for s, in_row in zip(v, step.reduced, strict=True))


def _race(step: Pass) -> str | None:
    target, axes = step.target, step.reach(step.target)
    if overlaps_itself(Layout(tuple(n for n, _ in axes), tuple(s for _, s in axes), "i64")):
        return "several positions of its target share one address"
    if min(target.strides, default=0) < 0:
        return "its target is walked backwards"
    if step.combine == "divide" and (step.is_shared or target.lookups):
        return "a division takes each element of its target once, with no index"
    rereads = [factor for factor in step.factors if factor.slot == target.slot]
    if any(part.slot == target.slot for part in step.reads[len(step.factors) :]) or any(
        step.is_shared or target.lookups or not factor.is_placed_as(target) for factor in rereads
    ):
        return "it reads elements of its target that it may have written"
    return None


def _inside(offset: int, axes: list[tuple[int, int]], layout: Layout) -> bool:
    """Whether all that the (extent, stride) `axes` reach from `offset` are elements of `layout`,
    and none lies in its gaps. Each move is spelt in steps along the layout's own axes."""
    if not layout.numel:
        return False
    strides, room = _merged(zip(layout.shape, layout.strides, strict=True))
    offset += sum((n - 1) * stride for n, stride in axes if stride < 0)
    for moves, distance in [(1, offset), *((n - 1, abs(stride)) for n, stride in axes if n > 1)]:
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
