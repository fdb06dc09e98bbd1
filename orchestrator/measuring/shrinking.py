"""Smaller cases of the same kind, for Triton's interpreter.

Axes that must stay in step share a key, and each key has a cap, which is a power of two. An extent
is cut by a multiple of its cap, so a block of up to that size has the tail that it had.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from math import prod
from typing import Any

from orchestrator.config.indices import check_unique
from orchestrator.config.problems import Invalid, Keys
from runners.ops import OPS, OperandError
from runners.ops.layout import Layout
from runners.ops.reductions import axes_of
from runners.worker.arena import arguments_with, operands
from runners.worker.case import Case, Operand, lowered

MOST_ELEMENTS = 1 << 14
"""The interpreter takes tens of milliseconds for a thousand elements."""

SLACK_ELEMENTS = 4 * MOST_ELEMENTS
"""What a trial may hold for the sake of alignment, a long axis or a high rank."""

LONGEST_INNER, LONGEST_OUTER = 1 << 14, 1 << 12
"""An outer axis often has a program for each position, and a program takes milliseconds."""

SHARED_LENGTH = 1024
"""Axes are whole in one trial if together they are no longer than this."""

ALIGNMENT = 16
"""Triton specialises on multiples of 16, and a tensor descriptor needs 16 bytes."""

FEATURE_WIDTH = 128
"""A region's function may rely on its widths, as when it views 128 features as 64 pairs, so
extents up to the usual size of an attention head are spared if they can be."""

UNSHRINKABLE = "too large for Triton's interpreter, and cannot be shrunk; check it on a GPU"

Key = tuple[int, int]
Caps = dict[Key, int]


def shrink(case: Case) -> list[Case]:
    """The trials to interpret: the case itself if it is small, and none if it cannot be made so.

    One trial cuts all axes alike. The others each spare some that are not yet long in any.
    """
    # No Triton kernel runs a reversed operand, and the case itself says so.
    if _elements(case) <= MOST_ELEMENTS or any(each.is_reversed for _, each in operands(case)):
        return [case]
    if any(operand.file for _, operand in operands(case)):
        return []
    axes = _Axes(case)
    if (even := axes.cut(())) is None:
        return []
    found, waiting = [even], axes.in_order()
    while short := [key for key in waiting if all(c[key] < axes.long[key] for c in found)]:
        spared = short[:1]
        for key in short[1:]:
            if prod(axes.long[each] for each in (*spared, key)) <= SHARED_LENGTH:
                spared.append(key)
        waiting = [key for key in short if key not in spared]
        if (caps := axes.cut(spared)) and all(_exceeds(caps, old) for old in found):
            found = [old for old in found if _exceeds(old, caps)] + [caps]
    return [axes.capped(caps) for caps in found]


def _exceeds(caps: Caps, other: Caps) -> bool:
    return any(caps[key] > other[key] for key in caps)


class _Axes:
    def __init__(self, case: Case) -> None:
        self._case, self._operands = case, dict(operands(case))
        self._keys = _keys(case)
        self._extents: dict[Key, set[int]] = defaultdict(set)
        self._inner: set[Key] = set()
        vectors: set[Key] = set()
        for name, operand in self._operands.items():
            axes = list(
                zip(operand.layout.strides, operand.layout.shape, self._keys[name], strict=True)
            )
            for _, extent, key in axes:
                self._extents[key].add(extent)
            if moving := sorted(axis for axis in axes if axis[0] and axis[1] > 1):
                (self._inner if moving[1:] else vectors).add(moving[0][2])
        self._inner = self._inner or vectors
        self._whole = {key: 1 << (max(n) - 1).bit_length() for key, n in self._extents.items()}
        region = case.op == "region"
        self._narrow = {key for key, cap in self._whole.items() if region and cap <= FEATURE_WIDTH}
        self._widths = self._narrow & {key for keys in self._keys.values() for key in keys[1:][-2:]}
        self.long = {
            key: min(cap, LONGEST_INNER if key in self._inner else LONGEST_OUTER)
            for key, cap in self._whole.items()
        }

    def in_order(self) -> list[Key]:
        return sorted(self.long, key=lambda key: (key not in self._inner, key))

    def cut(self, spared: Collection[Key]) -> Caps | None:
        """Gives up, as far as it must: length, then outer axes' alignment, then the spared axes."""

        def aligned(key: Key) -> int:
            return self.long[key] if key in self._narrow or key in spared else ALIGNMENT

        def thin(key: Key) -> int:
            if (
                key in spared
                or key in self._widths
                or (key in self._inner and self._divides(ALIGNMENT, key))
            ):
                return aligned(key)
            return max(bare(key), 2)

        def bare(key: Key) -> int:
            """Eight elements of the narrowest dtype still make 16 bytes."""
            return 8 if key in self._inner and self._divides(2, key) else 1

        caps = self._lowered(self._whole, self.long.__getitem__, 0)
        caps = self._lowered(caps, aligned, MOST_ELEMENTS)
        if _elements(self.capped(caps)) > SLACK_ELEMENTS:
            caps = self._lowered(caps, thin, SLACK_ELEMENTS // 2)
        widths = {key: self.long[key] for key in self._widths}
        caps = self._lowered(caps, lambda key: widths.get(key) or bare(key), SLACK_ELEMENTS)
        caps = self._lowered(caps, bare, SLACK_ELEMENTS)
        return caps if _elements(self.capped(caps)) <= SLACK_ELEMENTS else None

    def _divides(self, factor: int, key: Key) -> bool:
        return any(extent % factor == 0 for extent in self._extents[key])

    def _lowered(self, caps: Caps, floor: Callable[[Key], int], elements: int) -> Caps:
        """Halves the highest caps, by steps that leave a valid case, until it is that small."""
        while _elements(self.capped(caps)) > elements:
            free = sorted((key for key in caps if caps[key] > floor(key)), key=lambda k: -caps[k])
            steps = [[key for key in free if caps[key] == caps[free[0]]], *([key] for key in free)]
            halved = (caps | {key: caps[key] // 2 for key in step} for step in steps if step)
            if not (lower := next((c for c in halved if self._allows(c)), None)):
                break
            caps = lower
        return caps

    def _allows(self, caps: Caps) -> bool:
        small = self.capped(caps)
        return _is_valid(small) and _repeating(small) <= _repeating(self._case)

    def capped(self, caps: Caps) -> Case:
        cut: dict[tuple[Key, int], int] = {}
        for key, extents in self._extents.items():
            least = max(caps[key] // 2 + 1, 2)
            for extent in sorted(extents):  # in order, so that the smaller stays no larger
                cut[key, extent] = min(extent, _congruent(extent, caps[key], least))
                least = max(least, cut[key, extent])
        layouts = {}
        for name, operand in self._operands.items():
            axes = zip(self._keys[name], operand.layout.shape, strict=True)
            layouts[name] = _reshaped(operand.layout, tuple(cut[axis] for axis in axes))

        def smaller(name: str) -> Operand:
            old = self._operands[name]
            if indices := old.indices:
                room = self._positions(name, indices.high, layouts)
                indices = replace(indices, high=min(indices.high, room))
            offset = min(old.offset, _congruent(old.offset, ALIGNMENT, 1))
            return replace(old, layout=layouts[name], offset=offset, indices=indices)

        return replace(self._case, arguments=arguments_with(self._case, smaller))

    def _positions(self, name: str, high: int, layouts: dict[str, Layout]) -> int:
        """How many positions are left for an index operand to pick from."""
        if name == "offsets":
            return layouts["index"].numel + 1
        if self._case.op in OPS:
            table = layouts["input"]
            if OPS[self._case.op].picks == "flat" or not table.shape:
                return table.numel
            return table.shape[_picked_axis(self._case, name)]
        # A region does not say what it indexes: it may be anything of that size, or else larger.
        sizes = [
            pair
            for other, old in self._operands.items()
            for pair in zip(_sizes(old.layout), _sizes(layouts[other]), strict=True)
            if not old.indices and pair[0] >= high
        ]
        exact = [new for old, new in sizes if old == high]
        return min(exact or [new for _, new in sizes], default=high)


def _sizes(layout: Layout) -> tuple[int, ...]:
    return (*layout.shape, layout.numel)


def _picked_axis(case: Case, name: str) -> int:
    """The axis of `input` that an index operand picks from."""
    if isinstance(dim := case.arguments.get("dim"), int):
        return dim
    return int(name.removeprefix("indices[")[:-1]) if "indices" in case.arguments else 0


def _keys(case: Case) -> dict[str, list[Key]]:
    """An op's axes line up from the last, as in broadcasting. A region's are known only by their
    extents, and by their places too where one operand has an extent twice: from the first if
    an index has it, as rows do, and else from the last."""
    indices = [name for name, operand in operands(case) if operand.indices]
    shapes = {name: operand.layout.shape for name, operand in operands(case)}
    if case.op not in OPS:
        twice = {n for shape in shapes.values() for n in shape if shape.count(n) > 1}
        rows = {n for name in indices for n in shapes[name]}
        return {
            name: [((at - len(s) * (n not in rows)) * (n in twice), n) for at, n in enumerate(s)]
            for name, s in shapes.items()
        }
    if OPS[case.op].family == "bag":
        table, width, bags, entries = ((at, 0) for at in range(4))
        index = [entries] if "offsets" in shapes else [bags, entries]
        own = {"input": [table, width], "offsets": [bags], "out": [bags, width]}
        return {name: own.get(name, index) for name in shapes}
    if OPS[case.op].family == "reduction":
        arguments: dict[str, Any] = case.arguments
        axes = [(at, 0) for at in range(len(shapes["input"]))]
        gone = () if arguments["keepdim"] else axes_of(arguments["input"].layout, arguments["dim"])
        return {"input": axes, "out": [key for key in axes if key[0] not in gone]}
    unpicked = 0
    if OPS[case.op].picks in ("slices", "rows", "leading") and (rank := len(shapes["input"])):
        unpicked = rank - 1 - _picked_axis(case, indices[-1]) % rank
    return {
        name: [(at - unpicked * (name in indices), 0) for at in range(-len(shape), 0)]
        for name, shape in shapes.items()
    }


def _congruent(number: int, modulus: int, least: int) -> int:
    return least + (number - least) % modulus


def _reshaped(layout: Layout, shape: tuple[int, ...]) -> Layout:
    """Keeps the order of the axes in memory, and which are expanded, overlap or leave gaps."""
    strides, old_dense, new_dense = list(layout.strides), 1, 1
    for axis in sorted(range(len(shape)), key=layout.strides.__getitem__):
        if (stride := layout.strides[axis]) and shape[axis] > 1:
            if stride == old_dense:
                strides[axis] = new_dense
            elif stride > min(old_dense, new_dense):
                strides[axis] = _congruent(
                    stride, min(2 * (stride & -stride), ALIGNMENT), new_dense + 1
                )
            old_dense, new_dense = stride * layout.shape[axis], strides[axis] * shape[axis]
    return layout._replace(shape=shape, strides=tuple(strides))


def _elements(case: Case) -> int:
    return max((max(o.layout.numel, o.layout.span // 8) for _, o in operands(case)), default=0)


def _repeating(case: Case) -> set[str]:
    """The index operands that would be distinct, had they room. A kernel may count on that."""
    dim, found = case.arguments.get("dim"), set()
    for pattern in ("unique", "sorted", "sequential"):
        group: dict[Keys, Operand] = {
            (name,): replace(o, indices=replace(o.indices, pattern="unique"))
            for name, o in operands(case)
            if o.indices and o.indices.pattern == pattern and name != "offsets"
        }
        # Only `unique` operands are drawn together, as distinct tuples.
        for some in [group] if pattern == "unique" else [{at: o} for at, o in group.items()]:
            try:
                check_unique(some, dim if isinstance(dim, int) else None)
            except Invalid:
                found |= {str(name) for (name,) in some}
    return found


def _is_valid(case: Case) -> bool:
    try:
        if case.op in OPS:
            lowered(case.op, case.arguments)
    except OperandError:
        return False
    return True
