"""Cuts a pass with reductions into tiles.

The axes of its rows are one group. The others are `columns`, if they lie closer in memory than the
rows' axes, or else `outer`. A tile covers a *span* of each of its rows: threads lie along part of
that, and each repeats that part several times, which it reduces without asking the others.

Every size below comes from sweeps on an H100.
"""

from collections.abc import Sequence
from itertools import takewhile
from math import prod
from typing import NamedTuple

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

DEPTH = 4
"""The vectors that a thread has in flight."""
SINGLES_ALONG_ROWS, SINGLES_DOWN_COLUMNS = 8, 16
"""Where vectors do not fit, the elements that it has."""
THREAD_BYTES = 128
"""The most that a thread holds of a row as it computes: with more, registers spill."""
LARGE_WARPS, MOST_WARPS = 16, 32
AWKWARD_SHARE = 4
"""A tile holds this much less of a row where each element's address takes a register, or where it
is transposed, and so must fit in shared memory too."""
REREADING_TRIPS = 4
"""Long rows that are read again get tiles as large as leaves this many trips, so that few rows are
in hand and L2 can keep them."""
COLUMN_BYTES = 256
"""The width of a tile that needs threads along its rows too."""
MANY_RESULTS = 2**18
"""With this many, a thread for each vector of them fills the GPU."""
PICKED_DEPTH = 8
"""Where an index picks each entry, a trip waits twice for memory, and so should carry more."""
BRIEF_PASS, BRIEF_COLUMN_BYTES = 2**21, 64
"""So few points cannot keep memory busy. Their time is in the trips of a loop, one after another,
so they get narrow tiles that are long."""


class _Rows(NamedTuple):
    """What decides a tile. Lengths are in points."""

    size: int
    vector: int
    whole: int
    """The power of two that covers a row, or the mean of ragged ones."""
    width: int
    """Of the columns."""
    revisited: bool
    """Whether a row is needed again after a reduction."""
    many: bool
    """Whether there are so many columns that threads need not share a row."""


def tile_rows(step: Pass, slots: Sequence[Layout]) -> Tiling:
    size, (outer, row, columns) = element_size(step, slots), grouped_axes(step)
    height, length, width = (points_of(step.shape, axes) for axes in (outer, row, columns))
    whole = int(power_above(length // step.shape[0] if step.segments else length))
    vector = _vector(step, columns or row, size)
    written = any(step.target.strides[axis] for axis in row)
    revisited = (written or bool(rounds(step.expression)[1:])) and not step.segments
    many = bool(columns) and not revisited and width * height >= MANY_RESULTS
    elements, narrow, per_thread = _volume(step, _Rows(size, vector, whole, width, revisited, many))

    # Threads lie along a whole line, unless single loads can share it through the cache.
    depth, span = max(per_thread // vector, 1), min(whole, max(elements // narrow, 1))
    least = LINE_BYTES // (size * narrow)
    if revisited and not columns and length % least:
        least //= 2  # Fewer lanes then hang over the row's end.
    if columns and any(axis_order(each)[0] in row for each in streams(step)):
        least = max(least, SECTOR_BYTES // size)
    if vector == 1:
        least = min(least, WARP, max(span // DEPTH, SECTOR_BYTES // size * written))
    least = min(max(least, 1), span)
    if many and not step.lookups:
        span = min(span, depth * least)
    lanes = max(span // depth, least)
    across = _across(width, elements // span, size)
    down = elements // (span * across) if outer else 1

    groups = [Group((), span // lanes, False), *[Group(outer, down, False)] * bool(outer)]
    groups.append(Group(row, lanes))
    warps = max(min(elements // per_thread, down * lanes * across // vector) // WARP, 1)
    looped = bool(step.segments) or span < length
    rows = RowTiling(len(groups) - 1, looped, revisited and not looped, vector, warps)
    return Tiling((*groups, *[Group(columns, across)] * bool(columns)), per_thread, rows=rows)


def _volume(step: Pass, rows: _Rows) -> tuple[int, int, int]:
    """A tile's points, the fewest columns that it should have, and the points of each thread."""
    size, vector, whole, width, revisited, many = rows
    varying = (node for node in step.expression if node.op not in ("constant", "count"))
    most = THREAD_BYTES // max(DTYPES[held(node.dtype)].size for node in varying)
    singles = SINGLES_DOWN_COLUMNS if width > 1 else SINGLES_ALONG_ROWS
    per_thread = min(vector * DEPTH if vector > 1 else singles, most)
    narrow, elements = _across(width, COLUMN_BYTES // size, size), WARPS * WARP * per_thread
    if revisited:
        room = MOST_WARPS * WARP * most // (2 if streams(step)[2:] else 1)
        if vector == 1 or len({axis_order(each)[0] for each in streams(step)}) > 1:
            room //= AWKWARD_SHARE
        if whole * min(narrow, SECTOR_BYTES // size) > room:
            per_thread = max(per_thread, min(SINGLES_DOWN_COLUMNS, most))
            longest = max(whole * narrow // REREADING_TRIPS, elements)
            warps = MOST_WARPS if vector > 1 else LARGE_WARPS
            return min(longest, warps * WARP * per_thread), narrow, per_thread
        narrow = min(narrow, max(room // 2 // whole, SECTOR_BYTES // size))
        elements = max(elements, whole * narrow)
        return elements, narrow, min(max(per_thread, elements // (LARGE_WARPS * WARP)), most)
    if many and step.lookups:
        plane = WARPS * WARP * vector
        return plane * PICKED_DEPTH, _across(width, plane, size), vector * PICKED_DEPTH
    if whole * narrow > elements and prod(step.shape) <= BRIEF_PASS and not step.segments:
        narrow = min(narrow, BRIEF_COLUMN_BYTES // size)
        elements = min(max(elements, whole * narrow), LARGE_WARPS * WARP * per_thread)
    return elements, narrow, per_thread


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
