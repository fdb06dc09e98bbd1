"""Cuts a pass into tiles.

A tile has one dimension for each *group* of the pass's axes. A group is walked as if its axes were
one, so tiny extents still fill a warp. Operands that are quickest along different axes each get a
group of their own, and so every one of them moves in whole cache lines.

Every size below comes from sweeps on an H100 and an H200, over contiguous, broadcast, permuted and
indexed layouts.
"""

from math import prod
from typing import NamedTuple

from runners.kernels.triton.locality import (
    LINE_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
    WARP,
    axis_order,
    axis_orders,
    input_distances,
)
from runners.ops.layout import Shape
from runners.ops.program import Pass

WARPS = 4
THREAD_ELEMENTS = 16
"""A tile with more than this for each thread gets more warps."""
SMALL_PASS, SMALL_TILE = 2**16, 128
"""A pass of so few points lasts about as long as a launch, however it is tiled. So it gets one
tiling whatever its sizes, without vectors, and new sizes need no new kernel."""
BUSY_TILES, MIDDLE_TILE = 256, 1024
"""About two for each multiprocessor: a pass that would have fewer gets tiles of that size."""
BLOCK_FILL = 75
"""The percentage of a block's lanes that must have work, or else a smaller block is preferred."""

TILE_BYTES = 4096
SHORT_ROW = 32
"""Rows with fewer elements, if they are not whole vectors, are walked as one run."""
REUSE_BYTES = 1024
"""A tile's width where it can reuse a broadcast operand over several rows."""
SCATTERED_ELEMENTS = 4096
"""Scattered accesses to one row share sectors only if one multiprocessor makes them all."""
BAND_FROM, BAND_BYTES = 16 * 2**20, 256
"""Where each element picks its own row of a large table, tiles go down a band that fits in L2."""
CACHED_BYTES, CACHED_BAND_BYTES = 4 * 2**20, 48 * 2**20
"""Where rows are picked again and again from tables of more than the second, tiles go down the
widest band that takes no more than the first, or else down one line, if that fits the second."""
RETRY_ELEMENTS = 512
"""A tile that may have to swap until all its lanes succeed is kept small."""
HISTOGRAM_BINS, HISTOGRAM_BLOCK = 64, 512

TRANSPOSE_BYTES, TRANSPOSE_ELEMENTS = 16384, 4096
"""A transposing tile is as large as both allow: it must be long in every dimension."""
GROUP_POINTS, GROUP_FILL = 200, 80
"""A transposing group takes axes until it has that many points, or fills its blocks that well."""


class Group(NamedTuple):
    axes: tuple[int, ...]
    """Fastest first."""
    block: int
    """How many of its points a tile covers: a power of two."""
    in_vectors: bool = True
    """Whether an operand may move several points at once, so that their alignment matters."""


class RowTiling(NamedTuple):
    group: int
    """The position of the group that has the rows' axes. The first group repeats its block."""
    looped: bool
    resident: bool
    """Whether threads keep their rows while they reduce them."""
    vector: int
    warps: int


class Tiling(NamedTuple):
    groups: tuple[Group, ...]
    """The tile's dimensions. The last is the one along which the target is quickest."""
    per_thread: int
    """The most elements that one thread takes."""
    down_first: bool = False
    """Whether consecutive programs go along the first dimension, rather than the last."""
    bins: int = 0
    """If not 0, a tile first sums its values into this many bins, one for each index value."""
    rows: RowTiling | None = None

    @property
    def warps(self) -> int:
        if self.rows:
            return self.rows.warps
        # Never more threads than elements: two that shared a complex one could tear it.
        elements = prod(group.block for group in self.groups)
        return min(max(WARPS, elements // (WARP * self.per_thread)), elements // WARP)


def tile(step: Pass, size: int) -> Tiling:
    """The tiling for a pass whose elements take `size` bytes."""
    if histogram := _histogram(step):
        return histogram
    if prod(step.shape) <= SMALL_PASS:
        return Tiling((Group(tuple(axis_order(step.target)), SMALL_TILE, False),), THREAD_ELEMENTS)
    orders = axis_orders(step, size)
    tiling = _transposing(step.shape, orders, size) if orders[1:] else _rows(step, orders[0], size)
    *others, last = tiling.groups
    one_warp = WARP // prod(group.block for group in others)
    return tiling._replace(groups=(*others, last._replace(block=max(last.block, one_warp))))


def _rows(step: Pass, order: list[int], size: int) -> Tiling:
    """Rows of the target's fastest axes, stacked over all the others."""
    columns = _columns(step, order, size)
    rows = tuple(order[len(columns) :])
    width, height = points_of(step.shape, columns), points_of(step.shape, rows)
    widest = elements = _tile_elements(step.shape, TILE_BYTES // size)
    if step.factors[2:] or any(factor.windows for factor in step.factors):
        # A thread has loads enough in flight with one vector of each, and fewer registers.
        widest = elements = elements // 2
    if step.combine in ("mul", "max", "min"):
        widest = elements = min(elements, RETRY_ELEMENTS)
    if not rows:
        return Tiling(
            (Group(columns, block_for(width, widest, LINE_BYTES // size)),), THREAD_ELEMENTS
        )

    banded = _picks_rows(step, columns[0], size)
    if banded:
        widest = min(BAND_BYTES // size, elements)
    elif any(lookup.strides[columns[0]] for lookup in step.lookups):
        widest = elements = _tile_elements(step.shape, SCATTERED_ELEMENTS)
    elif band := _cached_band(step, height, width, size):
        banded, widest = True, min(band, elements)
    elif any(_reused(apart, columns, rows) for apart in input_distances(step)):
        widest = max(min(REUSE_BYTES // size, elements), elements // power_above(height))
    across = block_for(width, widest, LINE_BYTES // size)
    down = min(elements // across, power_above(height))
    return Tiling((Group(rows, down, False), Group(columns, across)), THREAD_ELEMENTS, banded)


def _columns(step: Pass, order: list[int], size: int) -> tuple[int, ...]:
    width = 1
    for taken, axis in enumerate(order):
        whole_vectors = width * size % VECTOR_BYTES == 0 and width * size >= SECTOR_BYTES
        # Vectors can span the rows of a dense target, but then each element looks up its own index.
        spannable = step.target.strides[axis] == width and not step.lookups
        if whole_vectors or (width >= SHORT_ROW and not spannable):
            return tuple(order[:taken])
        width *= step.shape[axis]
    return tuple(order)


def _picks_rows(step: Pass, column: int, size: int) -> bool:
    return any(
        access.strides[column] and lookup.strides[column] and extent * stride * size >= BAND_FROM
        for access in (step.target, *step.factors)
        for lookup in access.lookups
        for extent, stride in lookup.digits
    )


def _cached_band(step: Pass, height: int, width: int, size: int) -> int:
    """The columns of a band whose rows all stay in L2, or 0 if no band would help."""
    rows = sum(
        prod(extent for extent, _ in lookup.digits)
        for access in (step.target, *step.factors)
        for lookup in access.lookups
        if 1 in access.strides
    )
    if height < 2 * rows or not rows * LINE_BYTES <= CACHED_BAND_BYTES < rows * width * size:
        return 0
    if width * size % LINE_BYTES:
        return 0  # Each band would straddle two lines of a row.
    band = LINE_BYTES
    while 2 * band * rows <= CACHED_BYTES:
        band *= 2
    return band // size


def _reused(apart: Shape, columns: Shape, rows: Shape) -> bool:
    return any(apart[axis] for axis in columns) and not any(apart[axis] for axis in rows)


def _transposing(shape: Shape, orders: list[list[int]], size: int) -> Tiling:
    """A group for each order, as near to square as they allow, and one for the axes left over."""
    taken, rest = _deal_axes(shape, orders, size)
    most, per_thread = min(TRANSPOSE_BYTES // size, TRANSPOSE_ELEMENTS), THREAD_ELEMENTS
    if any(axes[1:] and points_of(shape, axes) * size % VECTOR_BYTES for axes in taken):
        # With no vectors and several axes, each element's address takes registers of its own.
        most, per_thread = most // 2, min(THREAD_ELEMENTS // 2, SECTOR_BYTES // size)
    elements = _tile_elements(shape, most)
    largest = [block_for(points_of(shape, axes), elements, WARP) for axes in taken]
    blocks = [1] * len(taken)
    while prod(blocks) < min(elements, prod(largest)):
        growing = [i for i, block in enumerate(blocks) if block < largest[i]]
        blocks[min(growing, key=blocks.__getitem__)] *= 2
    groups = [*map(Group, taken, blocks)] + [Group(rest, 1, False)] * bool(rest)
    return Tiling(tuple(reversed(groups)), per_thread)


def _deal_axes(shape: Shape, orders: list[list[int]], size: int) -> tuple[list[Shape], Shape]:
    """The orders take their fastest free axis in turn, until each has enough to fill a tile."""
    free = set(orders[0])
    taken: list[Shape] = [()] * len(orders)
    rest: Shape = ()
    reached = [1] * len(orders)
    while free:
        waiting = [i for i, order in enumerate(orders) if free.intersection(order)]
        i = min(waiting, key=reached.__getitem__)
        axis = next(axis for axis in orders[i] if axis in free)
        free.remove(axis)
        reached[i] *= shape[axis]
        count = points_of(shape, taken[i])
        # Without vectors a group stops sooner: each further axis costs every element a division.
        block = WARP if count * size % VECTOR_BYTES else 2 * WARP
        if count < GROUP_POINTS and not _fills(count, block, GROUP_FILL):
            taken[i] += (axis,)
        else:
            # The rest alternates between the orders too, so tiles that share a line run together.
            rest += (axis,)
    return [axes for axes in taken if axes], rest


def _histogram(step: Pass) -> Tiling | None:
    """Atomics on one address take turns, so many values for a few bins are summed in the tile."""
    if step.combine != "add" or len(step.target.lookups) != 1:
        return None
    (bins, stride), *others = step.target.lookups[0].digits
    axes = range(len(step.shape) - 1, -1, -1)
    summed = tuple(axis for axis in axes if not step.target.strides[axis])
    if (
        others
        or not stride
        or bins > HISTOGRAM_BINS
        or points_of(step.shape, summed) < HISTOGRAM_BLOCK
    ):
        return None
    # Wide rows already spread over many addresses, and reading down their columns would be slow.
    if any(apart[summed[0]] > 4 for apart in input_distances(step)):
        return None
    rest = tuple(axis for axis in axes if axis not in summed)
    groups = (Group(rest, 1, False), Group(summed, HISTOGRAM_BLOCK))
    return Tiling(groups, THREAD_ELEMENTS, bins=max(power_above(bins), 2))


def points_of(shape: Shape, axes: Shape) -> int:
    return prod(shape[axis] for axis in axes)


def _tile_elements(shape: Shape, most: int) -> int:
    return most if most <= MIDDLE_TILE or prod(shape) > most * BUSY_TILES else MIDDLE_TILE


def block_for(count: int, largest: int, smallest: int) -> int:
    """The largest block up to `largest` that leaves few lanes idle, but at least `smallest`."""
    block = min(power_above(count), largest)
    while block > smallest and not _fills(count, block, BLOCK_FILL):
        block //= 2
    return block


def _fills(count: int, block: int, percent: int) -> bool:
    return 100 * count >= percent * (-(-count // block) * block)


def power_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()
