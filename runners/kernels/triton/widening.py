"""Rewrites sums and products of many updates to accumulate in a wider type, and round once.

Where the updates are many beside the target, they go into a wide copy of it. Otherwise the cost
must follow the updates alone, so those that share a target find each other in a hash table, the
*ledger*, and take turns. An *update* is a point of the axes along which indices vary, and its row
lies along all the others.

| turn | who | does |
|---|---|---|
| `claim` | every update | enters the ledger; the first for each target leads |
| `second` | one follower of each leader | starts a wide partial result with its row |
| `follow` | all other followers | combine their rows into that, atomically |
| `lead` | leaders | combine the partial result and their own row into the target |

With distinct indices only the last turn moves any data, and it needs no atomics.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Literal, NamedTuple

from runners.ops.layout import Layout, Shape
from runners.ops.program import Access, Pass, starts_with_mean
from runners.ops.rules import Builder

Turn = Literal["", "claim", "second", "follow", "lead"]

NARROW_ROW = 32
"""Where PyTorch sorts, it sums the updates of rows up to this wide apart from their target, with
a fraction of the error. Wider rows it adds one by one, as atomics do."""
COPY_ALWAYS = 2**20
"""A target of this many elements is copied in and out sooner than the ledger's launches end."""
COPY_FOR_EACH_UPDATE = 16
"""Copying this many elements costs about as much as one update's scattered visits to the ledger."""
SEATS_FOR_EACH_UPDATE, SPARE_SEATS = 4, 2**15
"""A tile probes until its last update is seated, so the ledger is kept mostly empty."""


class Stage(NamedTuple):
    """A pass, or one turn of it. A turn has two more factors, which say where things are: the
    number of each update, in the ledger's slot, and its columns, in the partial results' slot."""

    step: Pass
    turn: Turn = ""
    seats: int = 0
    spacing: int = 0
    """The distance between the partial results of consecutive updates, or of splits."""
    splits: int = 1
    """The programs that share each row of a reduction: see `splitting`."""


def widened(build: Builder, passes: Sequence[Pass]) -> list[Stage]:
    """The passes as stages. `build` has their slots, and takes the new ones."""
    stages: list[Stage] = []
    while passes:
        step = passes[0]
        wider = _wider(step, build.slots[step.target.slot].dtype)
        taken = 4 if starts_with_mean(passes) else 1
        group, passes = passes[:taken], passes[taken:]
        if not wider or step.combine not in ("add", "mul") or not (step.is_shared or group[1:]):
            stages += map(Stage, group)
        elif group[1:] or _is_worth_copying(step):
            stages += map(Stage, _through_a_copy(build, group, wider))
        else:
            stages += _in_turns(build, step, wider)
    return stages


def _wider(step: Pass, dtype: str) -> str | None:
    if step.precise and dtype == "c64":
        return "c128"
    if step.precise and dtype == "f32":
        return "f64" if prod(_extents(step, of_updates=False)) <= NARROW_ROW else None
    return "f32" if dtype in ("f16", "bf16") else None


def _is_worth_copying(step: Pass) -> bool:
    elements = prod(extent for extent, _ in step.reach(step.target))
    return (
        elements <= COPY_ALWAYS
        or 2 * elements <= prod(step.shape)
        or elements <= COPY_FOR_EACH_UPDATE * prod(_extents(step, of_updates=True))
    )


def _through_a_copy(build: Builder, passes: Sequence[Pass], wider: str) -> list[Pass]:
    """The passes, on a copy without gaps of all that the first one's target reaches."""
    target = passes[0].target
    axes = [(n, abs(stride)) for n, stride in passes[0].reach(target) if n > 1]
    axes.sort(key=lambda axis: -axis[1])
    copy = Layout.dense([n for n, _ in axes], wider)
    slot, strides = build.extra(copy), tuple(stride for _, stride in axes)

    def closer(distance: int) -> int:
        if distance < 0:
            return -closer(-distance)
        pairs = zip(strides, copy.strides, strict=True)
        return next((distance // old * new for old, new in pairs if old <= distance), 0)

    moved = [
        step._replace(target=_moved(step.target, slot, closer))
        if step.target.slot == target.slot
        else step
        for step in passes
    ]
    narrow = Access(target.slot, strides, offset=target.offset - _behind(target))
    wide = Access(slot, copy.strides)
    load, store = Pass(copy.shape, wide, (narrow,)), Pass(copy.shape, narrow, (wide,))
    return [load.simplified(), *moved, store.simplified()]


def _moved(access: Access, slot: int, change: Callable[[int], int]) -> Access:
    lookups = (
        lookup._replace(digits=tuple((n, change(s) if n > 1 else 0) for n, s in lookup.digits))
        for lookup in access.lookups
    )
    moved = Access(slot, tuple(map(change, access.strides)), tuple(lookups))
    return moved._replace(offset=_behind(moved))


def _behind(target: Access) -> int:
    """How far before its offset a target reaches, where an index counts backwards."""
    return sum((1 - n) * s for lookup in target.lookups for n, s in lookup.digits if s < 0)


def _in_turns(build: Builder, step: Pass, wider: str) -> list[Stage]:
    across, along = _extents(step, of_updates=True), _extents(step, of_updates=False)
    count, width = prod(across), prod(along)
    seats = SEATS_FOR_EACH_UPDATE * count + SPARE_SEATS
    # For each seat its target and its second; then for each update its seat.
    ledger = build.extra(Layout.dense((2 * seats + count,), "i64"))
    partials = build.extra(Layout.dense((count * width,), wider))
    spacing, between_columns = (1, count) if across[-1] > 1 else (width, 1)
    places = (
        Access(ledger, _numbering(across, 1)),
        Access(partials, _numbering(along, between_columns)),
    )
    clear = Pass((2 * seats,), Access(ledger, (1,)), (build.constant(-1, "i64", 1),))
    claim = Pass(across, step.target, places).simplified()
    whole = step._replace(factors=(*step.factors, *places))
    turns: tuple[Turn, ...] = ("second", "follow", "lead")
    return [
        Stage(clear),
        Stage(claim, "claim", seats),
        *(Stage(whole, turn, seats, spacing) for turn in turns),
    ]


def _extents(step: Pass, of_updates: bool) -> Shape:
    """The shape of the updates or of one row, with 1 for each axis of the other."""
    target = step.target

    def is_of_updates(axis: int) -> bool:
        return not target.strides[axis] or any(k.strides[axis] for k in target.lookups)

    return tuple(n if is_of_updates(at) == of_updates else 1 for at, n in enumerate(step.shape))


def _numbering(shape: Shape, unit: int) -> Shape:
    strides = Layout.dense(shape, "i64").strides
    return tuple(unit * stride if n > 1 else 0 for n, stride in zip(shape, strides, strict=True))
