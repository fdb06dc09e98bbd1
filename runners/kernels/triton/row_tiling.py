"""Cuts a pass with reductions into tiles.

The axes of its rows are one group. The others are `columns`, if they lie closer in memory than the
rows' axes, or else `outer`. A tile covers a *span* of each of its rows: threads lie along part of
that, and each repeats that part several times, which it reduces without asking the others.

Every size below comes from sweeps on an H100 and an H200.
"""

from collections.abc import Sequence
from itertools import takewhile
from math import prod

from runners.kernels.triton.locality import (
    LINE_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
    WARP,
    alignment,
    axis_order,
    element_size,
    streams,
)
from runners.kernels.triton.sweeps import rounds
from runners.kernels.triton.tiling import (
    WARPS,
    Group,
    RowTiling,
    Tiling,
    block_for,
    points_of,
    power_above,
)
from runners.ops.expression import held
from runners.ops.layout import DTYPES, Layout, Shape
from runners.ops.program import Pass

DEPTH, SCALAR_DEPTH = 4, 16
"""The vectors, or single elements, that a thread has in flight."""
THREAD_BYTES = 128
"""The most that a thread holds of a row as it computes: with more, registers spill."""
MOST_WARPS = 32
REVISITING_WARPS = 16
"""Long rows that are read again get large tiles, so that few are in hand and L2 can keep them."""
COLUMN_BYTES = 256
"""The width of a tile that needs threads along its rows too."""
MANY_RESULTS = 2**18
"""With this many, a thread for each vector of them fills the GPU."""


def tile_rows(step: Pass, slots: Sequence[Layout]) -> Tiling:
    size, shape = element_size(step, slots), step.shape
    outer, row, columns = grouped_axes(step)
    length, width = points_of(shape, row), points_of(shape, columns)
    # Ragged rows get the tile of their mean length.
    whole = int(power_above(length // shape[0] if step.segments else length))
    vector = _vector(step, columns or row, size)
    writes_rows = any(step.target.strides[axis] for axis in row)
    revisits = (writes_rows or bool(rounds(step.expression)[1:])) and not step.segments

    widest = max(
        DTYPES[held(node.dtype)].size
        for node in step.expression
        if node.op != "constant" and node.op != "count"
    )
    most = THREAD_BYTES // widest
    per_thread = min(vector * DEPTH if vector > 1 else SCALAR_DEPTH, most)
    narrow = _across(width, COLUMN_BYTES // size, size)
    elements = WARPS * WARP * per_thread
    if revisits:
        room = MOST_WARPS * WARP * most // (2 if streams(step)[2:] else 1)
        if whole * min(narrow, SECTOR_BYTES // size) <= room:
            narrow = min(narrow, max(room // 2 // whole, SECTOR_BYTES // size))
            elements = max(elements, whole * narrow)
            per_thread = min(max(per_thread, elements // (REVISITING_WARPS * WARP)), most)
        else:
            elements = REVISITING_WARPS * WARP * per_thread

    # Threads lie along a whole line, unless single loads can share it through the cache.
    depth, span = max(per_thread // vector, 1), min(whole, max(elements // narrow, 1))
    least = LINE_BYTES // (size * narrow)
    if columns and any(axis_order(each)[0] in row for each in streams(step)):
        least = max(least, SECTOR_BYTES // size)
    if vector == 1:
        least = min(least, WARP, max(span // DEPTH, SECTOR_BYTES // size * writes_rows))
    least = min(least, span)
    if columns and not revisits and width * points_of(shape, outer) >= MANY_RESULTS:
        span = min(span, depth * max(least, 1))
    lanes = max(span // depth, least, 1)
    across = _across(width, elements // span, size)
    down = elements // (span * across) if outer else 1

    groups = [Group((), span // lanes, False), *[Group(outer, down, False)] * bool(outer)]
    groups.append(Group(row, lanes))
    warps = max(min(elements // per_thread, down * lanes * across // vector) // WARP, 1)
    rows = RowTiling(len(groups) - 1, bool(step.segments) or span < length, vector, warps)
    return Tiling((*groups, *[Group(columns, across)] * bool(columns)), per_thread, rows=rows)


def grouped_axes(step: Pass) -> tuple[Shape, Shape, Shape]:
    """The outer axes, the rows' and the columns', each fastest first."""
    in_row = step.row_axes
    orders = [[a for a in axis_order(each) if step.shape[a] > 1] for each in streams(step)]
    # Columns come first for any operand that has them, since threads must lie along them.
    order = next((order for order in orders if order and not in_row[order[0]]), orders[0])
    row = tuple(axis for axis in order if in_row[axis])
    picked = [any(lookup.strides[axis] for lookup in step.lookups) for axis in range(len(in_row))]
    columns = tuple(takewhile(lambda a: not in_row[a] and picked[a] <= picked[order[0]], order))
    return tuple(axis for axis in order if axis not in row + columns), row, columns


def trips(step: Pass, tiling: Tiling) -> tuple[int, int]:
    """The tiles that hold distinct rows, and the spans that each of them goes through."""
    assert tiling.rows
    depth, *groups = tiling.groups
    row = groups.pop(tiling.rows.group - 1)
    tiles = prod(-(-points_of(step.shape, group.axes) // group.block) for group in groups)
    return tiles, -(-points_of(step.shape, row.axes) // (depth.block * row.block))


def _across(width: int, most: int, size: int) -> int:
    return int(block_for(width, most, LINE_BYTES // size))


def _vector(step: Pass, axes: Shape, size: int) -> int:
    """The elements that a thread moves at once along a group of axes."""
    if not axes or (step.segments and axes[0] != 2):
        return 1
    if any(lookup.strides[axis] for lookup in step.lookups for axis in axes):
        return 1
    if not any(each.strides[axes[0]] in (1, -1) for each in streams(step)):
        return 1
    return alignment(step.shape[axes[0]], VECTOR_BYTES // size)
