"""Cuts a pass into tiles. Pure: it needs neither torch nor a GPU.

A tile has one dimension for each *group* of the pass's axes. A group is walked as if its axes were
one, so tiny extents still fill a warp. Operands that are quickest along different axes each get a
group of their own, and so every one of them moves in whole cache lines.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from runners.layout import DTYPES, Layout, Shape
from runners.program import Access, Lookup, Pass

# Sizes were swept on an H100 over contiguous, broadcast, permuted and indexed layouts.
VECTOR_BYTES = 16
SECTOR_BYTES = 32
LINE_BYTES = 128
WARPS = 4
THREAD_BYTES = 32
"""Of its widest operand, what a thread moves in a tile that needs no transposing."""
TRANSPOSE_BYTES = 128
"""The same in a transposing tile, which must be long in each of its dimensions."""
THREAD_ELEMENTS = 32
"""Past this many elements a thread, registers limit how many tiles are in flight."""
ROW_BYTES = 1024
"""A tile's width where it can reuse a broadcast operand over several rows."""
GATHER_ELEMENTS = 2048
FLAT_BELOW = 32
GROUP_ELEMENTS = 64
FULL_ENOUGH = 0.75
"""The share of a tile's lanes that must have work before a smaller tile is preferred."""
BUSY_TILES = 512
"""About four tiles for each multiprocessor: smaller passes get smaller tiles."""
HISTOGRAM_BINS = 64
HISTOGRAM_BLOCK = 512

POINT_LIMIT = 2**30
"""Points in one launch, so that padded tile coordinates always fit in 31 bits."""


class Group(NamedTuple):
    axes: tuple[int, ...]
    """Fastest first."""
    block: int
    """How many of its points a tile covers: a power of two."""


class Tiling(NamedTuple):
    groups: tuple[Group, ...]
    """The tile's dimensions, slowest first."""
    warps: int
    bins: int = 0
    """If not 0, a tile first sums its values into this many bins, one for each index value."""


def pieces(step: Pass) -> Iterator[Pass]:
    """The pass, halved along its longest axis until no piece has over `POINT_LIMIT` points."""
    if prod(step.shape) <= POINT_LIMIT:
        yield step
        return
    axis = step.shape.index(max(step.shape))
    half = _power_above(step.shape[axis]) // 2
    for start, extent in ((0, half), (half, step.shape[axis] - half)):
        target, *factors = (_advanced(a, axis, start) for a in (step.target, *step.factors))
        shape = (*step.shape[:axis], extent, *step.shape[axis + 1 :])
        yield from pieces(Pass(shape, target, tuple(factors), step.combine).simplified())


def tile(step: Pass, slots: Sequence[Layout]) -> Tiling:
    """The tiling that lets each large operand of the pass move in whole cache lines."""
    size = DTYPES[slots[step.target.slot].dtype].size
    if histogram := _histogram(step):
        return histogram
    orders = _orders(step, size)
    if len(orders) > 1:
        return _transposing(step.shape, orders, size)
    return _rows(step, orders[0], size)


def quickest_group(step: Pass, operand: Access | Lookup, groups: Sequence[Group]) -> int:
    """The dimension of the tile along which neighbouring threads should take this operand."""
    distances = _distances(operand)
    moving = [i for i, g in enumerate(groups) if g.block > 1 and any(distances[a] for a in g.axes)]

    def reach(i: int) -> tuple[int, int]:
        # Up to the fourth point, so that a tiny innermost axis does not hide a long jump behind it.
        covered, farthest = 1, 0
        for axis in groups[i].axes:
            if covered < 4:
                farthest = max(farthest, distances[axis] // covered)
            covered *= step.shape[axis]
        return farthest or max(distances), -i

    return min(moving, key=reach) if len(moving) > 1 else len(groups) - 1


def _advanced(access: Access, axis: int, start: int) -> Access:
    lookups = (k._replace(offset=k.offset + start * k.strides[axis]) for k in access.lookups)
    offset = access.offset + start * access.strides[axis]
    return access._replace(offset=offset, lookups=tuple(lookups))


def _distances(operand: Access | Lookup) -> Shape:
    """About how far apart in memory neighbours along each axis are, in elements."""
    distances = list(operand.strides)
    for lookup in operand.lookups if isinstance(operand, Access) else ():
        for axis, stride in enumerate(lookup.strides):
            if stride:
                distances[axis] = max(distances[axis], min(step for _, step in lookup.digits))
    return tuple(distances)


def _operands(step: Pass) -> list[Access | Lookup]:
    accesses = (step.target, *step.factors)
    return [*accesses, *(lookup for access in accesses for lookup in access.lookups)]


def _orders(step: Pass, size: int) -> list[list[int]]:
    """The target's axes, fastest first, then those of up to two operands that disagree with it."""
    axes = range(len(step.shape))
    target = _distances(step.target)
    orders = [sorted(axes, key=lambda axis: (target[axis] == 0, target[axis], -axis))]
    for distances in map(_distances, _operands(step)[1:]):
        own = sorted((axis for axis in orders[0] if distances[axis]), key=distances.__getitem__)
        if len(orders) < 3 and not any(_follows(own, order, step.shape, size) for order in orders):
            orders.append(own)
    return orders


def _follows(own: list[int], order: list[int], shape: Shape, size: int) -> bool:
    """Whether an operand, walked in `order`, still takes two whole sectors at a time."""
    run = size
    for axis, expected in zip(own, (axis for axis in order if axis in own), strict=False):
        if run >= 2 * SECTOR_BYTES:
            break
        if axis != expected:
            return False
        run *= shape[axis]
    return True


def _rows(step: Pass, order: list[int], size: int) -> Tiling:
    """Rows of the target's fastest axes, stacked over all the others."""
    vector = VECTOR_BYTES // size
    columns, width = [], 1
    for axis in order:
        if width >= FLAT_BELOW or (width % vector == 0 and width * size >= SECTOR_BYTES):
            break
        columns.append(axis)
        width *= step.shape[axis]
    rows = order[len(columns) :]
    height = prod(step.shape[axis] for axis in rows)

    elements = _tile_elements(width * height, THREAD_BYTES // size)
    widest = elements
    looked_up = [k for a in (step.target, *step.factors) for k in a.lookups]
    if rows and any(k.strides[columns[0]] for k in looked_up):
        # Scattered accesses to one row share sectors only if one multiprocessor makes them all.
        widest = elements = max(
            elements, _tile_elements(width * height, GATHER_ELEMENTS // (32 * WARPS))
        )
    elif rows and any(_reused(operand, columns, rows) for operand in _operands(step)):
        widest = max(min(ROW_BYTES // size, elements), elements // _power_above(height))
    across = _block(width, widest, LINE_BYTES // size)
    down = min(elements // across, _power_above(height))
    groups = [Group(tuple(rows), down)] if rows else []
    return _with_warps([*groups, Group(tuple(columns), across)], WARPS)


def _reused(operand: Access | Lookup, columns: list[int], rows: list[int]) -> bool:
    distances = _distances(operand)
    return any(distances[axis] for axis in columns) and not any(distances[a] for a in rows)


def _transposing(shape: Shape, orders: list[list[int]], size: int) -> Tiling:
    """A group for each order, which take axes in turn; what is left is walked a tile at a time."""
    free = set(orders[0])
    taken: list[list[int]] = [[] for _ in orders]
    counts = [1] * len(orders)
    rest = []
    while free:
        waiting = [i for i, order in enumerate(orders) if free.intersection(order)]
        i = min(waiting, key=counts.__getitem__)
        axis = next(axis for axis in orders[i] if axis in free)
        free.remove(axis)
        # The rest alternates between the orders too: then tiles that share a line run together.
        (taken[i] if counts[i] < GROUP_ELEMENTS else rest).append(axis)
        counts[i] *= shape[axis]
    taken = [axes for axes in taken if axes]
    counts = [prod(shape[axis] for axis in axes) for axes in taken]

    elements = _tile_elements(prod(shape), TRANSPOSE_BYTES // size)
    largest = [_block(count, elements, SECTOR_BYTES) for count in counts]
    blocks = [1] * len(taken)
    while prod(blocks) < elements:
        growing = [i for i, block in enumerate(blocks) if block < largest[i]]
        if not growing:
            break
        blocks[min(growing, key=blocks.__getitem__)] *= 2
    groups = [Group(tuple(axes), block) for axes, block in zip(taken, blocks, strict=True)]
    if rest:
        groups.append(Group(tuple(rest), 1))
    return _with_warps(groups[::-1], WARPS)


def _histogram(step: Pass) -> Tiling | None:
    """Atomics on one address take turns, so many values for a few bins are summed in the tile."""
    if step.combine != "add" or len(step.target.lookups) != 1:
        return None
    (bins, stride), *others = step.target.lookups[0].digits
    axes = range(len(step.shape) - 1, -1, -1)
    summed = tuple(axis for axis in axes if not step.target.strides[axis])
    if others or not stride or not 0 < bins <= HISTOGRAM_BINS:
        return None
    if prod(step.shape[axis] for axis in summed) < HISTOGRAM_BLOCK:
        return None
    # Wide rows already spread over many addresses, and reading down their columns would be slow.
    if any(factor.strides[summed[0]] > 4 for factor in step.factors):
        return None
    rest = tuple(axis for axis in axes if axis not in summed)
    groups = (Group(rest, 1), Group(summed, HISTOGRAM_BLOCK))
    return Tiling(groups, WARPS, max(_power_above(bins), 2))


def _tile_elements(points: int, per_thread: int) -> int:
    threads = 32 * WARPS
    return max(
        min(threads * min(per_thread, THREAD_ELEMENTS), _power_above(points // BUSY_TILES)), threads
    )


def _block(count: int, largest: int, smallest: int) -> int:
    """The largest block up to `largest` that leaves few lanes idle, but at least `smallest`."""
    block = min(_power_above(count), largest)
    while block > smallest and count / (-(-count // block) * block) < FULL_ENOUGH:
        block //= 2
    return block


def _with_warps(groups: list[Group], warps: int) -> Tiling:
    # Every thread gets a whole element: two that shared a complex one could tear it.
    elements = prod(group.block for group in groups)
    if elements < 32:
        groups[-1] = groups[-1]._replace(block=groups[-1].block * 32 // elements)
    return Tiling(tuple(groups), min(warps, max(elements // 32, 1)))


def _power_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()
