"""Seeded random families of cases, for layouts that nobody tuned a kernel to."""

from collections.abc import Callable, Iterator
from math import prod
from pathlib import Path
from typing import Any, get_args

from orchestrator.config import arguments
from orchestrator.config.dice import Dice
from orchestrator.config.model import CaseSpec, Kind, OperandSpec, RandomSpec
from orchestrator.config.problems import Invalid
from runners.ops import OPS
from runners.ops.layout import DTYPES
from runners.ops.op import Family, Picks
from runners.worker.arena import allotments
from runners.worker.case import Case, Pattern

KINDS: tuple[Kind, ...] = get_args(Kind)
UNBROADCAST_KINDS = tuple(kind for kind in KINDS if kind != "broadcast")

PATTERNS: tuple[Pattern, ...] = ("uniform", "uniform", "sorted", "zipf")

FITTING_STEPS = 3
"""Sizes are nearly linear in the element count, so the second step usually lands."""
ATTEMPTS = 50

Drawn = dict[str, Any]
Drawer = Callable[[Dice, CaseSpec, Kind, float], Drawn]


def drawn(op: str) -> list[str]:
    """The keys that a family fills in."""
    own = ("flag", "keepdim", "reduce", "mode")
    roles = OPS[op].roles.items() if op in OPS else ()
    return [*(name for name, role in roles if role not in own), "label"]


def draw(
    spec: CaseSpec, random: RandomSpec, stem: str, seed: int, dtypes: list[str]
) -> Iterator[Case]:
    """Each case depends on its name alone, so a larger `count` keeps the first ones."""
    if spec.op not in OPS:
        raise Invalid(f"cannot draw the operands of {spec.op}; write them out", "random")
    op = OPS[spec.op]
    drawer = DRAWERS.get(op.family) or DRAWERS[op.picks]
    possible = KINDS if op.family == "elementwise" else UNBROADCAST_KINDS
    # Which dtypes the op takes depends on no size.
    keys, refusal = drawer(Dice(stem), spec, "contiguous", 16), None
    for dtype in list(dtypes):
        try:
            arguments.resolve(spec.model_copy(update=keys), dtype, Path())
        except Invalid as invalid:
            dtypes, refusal = [other for other in dtypes if other != dtype], invalid
    if refusal and not dtypes:
        raise Invalid(str(refusal), "dtypes")
    kinds = random.kinds or possible
    if not set(kinds) <= set(possible):
        raise Invalid(f"for {spec.op}, use {', '.join(possible)}", "random", "kinds")
    for number in range(random.count):
        kind = kinds[number % len(kinds)]
        name = f"{stem}_{kind}_s{seed}_{number:03}"
        dtype = Dice(name, "dtype").choice(dtypes)
        yield _fitted(drawer, spec, random, name, kind, dtype)


def _fitted(
    drawer: Drawer, spec: CaseSpec, random: RandomSpec, name: str, kind: Kind, dtype: str
) -> Case:
    """Draws a size, then scales a layout until its operands together are within 1.5x of it."""
    target = Dice(name, "size").log_uniform(random.min_bytes, random.max_bytes)
    low, high = max(random.min_bytes, target / 1.5), min(random.max_bytes, target * 1.5)
    for attempt in range(ATTEMPTS):
        elements = target / DTYPES[dtype].size / 3
        for _ in range(FITTING_STEPS):
            keys = drawer(Dice(name, attempt), spec, kind, max(elements, 4))
            keys |= {"out": None} if spec.allocate else {}
            resolved = arguments.resolve(spec.model_copy(update=keys), dtype, Path())
            label, allocate = arguments.label(resolved), bool(spec.allocate)
            case = Case(name, name, label, spec.op, dtype, resolved, allocate, spec.calls)
            size = stored_bytes(case)
            if low <= size <= high:
                return case
            elements *= (low + high) / 2 / size
    raise Invalid(f"found no {kind} layout of about {target:.0f} bytes; raise min_bytes", "random")


def stored_bytes(case: Case) -> int:
    return sum(location.size for location in allotments(case).values())


def _elementwise(dice: Dice, spec: CaseSpec, kind: Kind, elements: float) -> Drawn:
    lowest = 1 if kind in ("contiguous", "stepped") else 2
    shape, op = dice.shape(elements, dice.rank(lowest, 16, elements)), OPS[spec.op]
    inputs = op.having("condition", "data", "operand")
    if kind == "broadcast" and len(inputs) > 1 and not op.in_place:
        return {name: dice.operand(shape) for name in inputs[:-2]} | _broadcast(dice, shape)
    written = [op.target] * (not op.in_place)
    if kind == "broadcast":
        lacking = dice.shuffled(range(len(shape)))[: 1 + dice.below(len(shape) - 1)]
        stored = dice.operand([1 if axis in lacking else n for axis, n in enumerate(shape)])
        whole = {name: dice.operand(shape) for name in inputs[:-1]}
        return whole | {inputs[-1]: stored.model_copy(update={"expand": shape})}
    changed = dice.choice((*([name] for name in inputs), inputs, *[written] * bool(written)))
    return {
        key: dice.operand(shape, kind if key in changed else "contiguous")
        for key in (*inputs, *written)
    }


def _reduction(dice: Dice, spec: CaseSpec, kind: Kind, elements: float) -> Drawn:
    """The reduced axes are the inner ones, the outer ones, scattered, or all."""
    rank = dice.rank(1 if kind in ("contiguous", "stepped") else 2, 6, elements)
    axes, count = list(range(rank)), 1 + dice.below(max(rank - 1, 1))
    dim = dice.choice(
        (axes[-count:], axes[:count], *[sorted(dice.shuffled(axes)[:count])] * 2, axes)
    )
    return {"input": dice.operand(dice.shape(elements, rank), kind), "dim": tuple(dim)}


def _bags(dice: Dice, spec: CaseSpec, kind: Kind, elements: float) -> Drawn:
    table = _table(dice, elements, 2, 0)
    count, index = _pick(dice, spec, table[0])
    bags = max(1, round(count / dice.log_uniform(1, 128)))
    keys: Drawn = {"input": dice.operand(table, kind), "index": index}
    if dice.below(2):
        keys["offsets"] = OperandSpec(shape=[bags])
    else:
        keys["index"] = index.model_copy(update={"shape": [bags, count // bags]})
    if dice.below(2) and spec.mode in (None, "sum"):
        keys["weights"] = OperandSpec(shape=keys["index"].shape)
    return keys


def _broadcast(dice: Dice, shape: list[int]) -> Drawn:
    """One operand lacks some axes, the other may too, and either may be permuted as well."""
    first, second = dice.shuffled(("lhs", "rhs"))
    others = dice.choice(((first, None), (first, second, None)))
    lacking = dice.shuffled([first, others[1], *(dice.choice(others) for _ in shape[2:])])
    kinds: tuple[Kind, ...] = ("contiguous", "contiguous", "contiguous", "permuted")
    return {
        key: dice.operand(
            [1 if who == key else extent for who, extent in zip(lacking, shape, strict=True)],
            dice.choice(kinds),
        )
        for key in (first, second)
    }


def _table(dice: Dice, elements: float, rank: int, dim: int) -> list[int]:
    """A shape whose slices along `dim` are from 2 elements to 16K, the widest in real models."""
    width = dice.log_uniform(2, max(2, min(elements / 16, 16384))) if rank > 1 else 1
    others = dice.shape(width, rank - 1)
    return [*others[:dim], max(2, round(elements / prod(others))), *others[dim:]]


def _pick(dice: Dice, spec: CaseSpec, positions: int) -> tuple[int, OperandSpec]:
    """How many indices to take among `positions`, and an index operand with their pattern."""
    plain = OPS[spec.op].family == "write" and OPS[spec.op].reduce(vars(spec)) is None
    count = max(1, round(positions * dice.log_uniform(1 / 16, 1 if plain else 2)))
    pattern = dice.choice(PATTERNS)
    return count, OperandSpec(shape=[count], pattern="unique" if plain else pattern)


def _with_tensors(
    dice: Dice, spec: CaseSpec, kind: Kind, table: list[int], picked: list[int], **keys: Any
) -> Drawn:
    """Adds `input` and what is read into or written from, one of the two laid out as `kind`."""
    other = "source" if OPS[spec.op].family == "write" else "out"
    changed = dice.choice(("input", other))
    return keys | {
        key: dice.operand(shape, kind if key == changed else "contiguous")
        for key, shape in (("input", table), (other, picked))
    }


def _along_dim(dice: Dice, spec: CaseSpec, kind: Kind, elements: float) -> Drawn:
    rank = dice.rank(1 if kind in ("contiguous", "stepped") else 2, 4, elements)
    dim = dice.choice((0, rank - 1, dice.below(rank)))
    table = _table(dice, elements, rank, dim)
    count, index = _pick(dice, spec, table[dim])
    picked = [*table[:dim], count, *table[dim + 1 :]]
    if OPS[spec.op].picks == "elements":
        column = [count if axis == dim else 1 for axis in range(rank)]
        index = index.model_copy(update={"shape": dice.choice((picked, column)), "expand": picked})
    return _with_tensors(dice, spec, kind, table, picked, dim=dim, index=index)


def _leading(dice: Dice, spec: CaseSpec, kind: Kind, elements: float) -> Drawn:
    """`index` and `index_put`: one or two leading axes are indexed."""
    table = _table(dice, elements, dice.rank(2, 4, elements), 0)
    count, index = _pick(dice, spec, table[0])
    indices = [index, OperandSpec(shape=[count], pattern="uniform")][: 1 + dice.below(2)]
    return _with_tensors(dice, spec, kind, table, [count, *table[len(indices) :]], indices=indices)


def _embedding(dice: Dice, spec: CaseSpec, kind: Kind, elements: float) -> Drawn:
    table = _table(dice, elements, 2, 0)
    count, index = _pick(dice, spec, table[0])
    batch = dice.shape(count, 1 + dice.below(2))
    index = index.model_copy(update={"shape": batch})
    return _with_tensors(dice, spec, kind, table, [*batch, table[1]], index=index)


def _take(dice: Dice, spec: CaseSpec, kind: Kind, elements: float) -> Drawn:
    table = dice.shape(elements, dice.rank(2, 4, elements))
    _, index = _pick(dice, spec, prod(table))
    return {"input": dice.operand(table, kind), "index": index}


DRAWERS: dict[Family | Picks | None, Drawer] = {
    "elementwise": _elementwise,
    "reduction": _reduction,
    "bag": _bags,
    "flat": _take,
    "rows": _embedding,
    "leading": _leading,
    "slices": _along_dim,
    "elements": _along_dim,
}
