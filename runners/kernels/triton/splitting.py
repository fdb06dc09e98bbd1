"""Rewrites a reduction that would leave most of the GPU idle as several passes.

Programs share each row, and store partial results, which a second pass reduces. Nothing is atomic,
so the result is the same from run to run. Any other reduction of the expression gets two passes of
its own, and the last pass loads their results.
"""

from collections.abc import Sequence
from math import prod

from runners.kernels.triton.locality import axis_order, element_size, streams
from runners.kernels.triton.pieces import POINT_LIMIT, pieces
from runners.kernels.triton.row_tiling import grouped_axes, tile_rows, trips
from runners.kernels.triton.sweeps import has_rows, rounds
from runners.kernels.triton.widening import Stage
from runners.ops.expression import Node, held
from runners.ops.formula import Formula
from runners.ops.layout import Layout, Shape
from runners.ops.program import Access, Pass
from runners.ops.rules import Builder

# From sweeps on an H100.
FEW_WARPS = 2048
"""A pass with fewer is split."""
COLUMN_WARPS, ROW_WARPS = 132 * 32, 132 * 64
"""It then has up to this many, which all run at once: any left over would run on an idle GPU.
Tiles with columns take more registers."""
FEW_TRIPS, FEW_BYTES = 8, 2**17
"""A loop that is within both is over sooner than a second launch."""
MOST_TRIPS = 256
"""Rounding errors grow with the additions that follow one another. PyTorch stops here too."""
SHORT_RUN_BYTES, LONG_COLUMN, LARGE_PASS = 1024, 32, 2**22
"""Where a large pass has its rows in short runs, as over the batch and pixels of small images, it
first reduces the axes along which the runs repeat, if those are this long: that reads in order."""


def split(build: Builder, stage: Stage) -> list[Stage]:
    step = stage.step
    if step.segments or not step.reduced:
        return [stage]
    length = prod(n for n, in_row in zip(step.shape, step.reduced, strict=True) if in_row)
    nodes = (Node("constant", "i64", (length,)) if n.op == "count" else n for n in step.expression)
    step = step._replace(expression=tuple(nodes))
    if not has_rows(step) or not (found := rounds(step.expression)):
        return [Stage(step)]
    first = _first_axes(step, build.slots)
    if first == step.reduced and length <= POINT_LIMIT and _splits(step, build.slots) == 1:
        return [Stage(step)]

    reductions = [at for each in found for at in each]
    writes_rows = any(s and r for s, r in zip(step.target.strides, step.reduced, strict=True))
    stages: list[Stage] = []
    for at in reductions:
        op, dtype, _ = step.expression[at]
        partials, shape = _partials(build, step, at, first, stages)
        finish = _loading(step._replace(shape=shape), at, partials, op)
        if at == reductions[-1] and not writes_rows:
            return stages + split(build, Stage(_pruned(build, finish).simplified()))
        totals = _scratch(build, step, step.reduced, dtype)[0]
        upto = finish._replace(target=totals, expression=finish.expression[: at + 2])
        stages += split(build, Stage(_pruned(build, upto).simplified()))
        step = _loading(step, at, totals)
    return [*stages, Stage(_pruned(build, step).simplified())]


def _splits(step: Pass, slots: Sequence[Layout]) -> int:
    tiling = tile_rows(step, slots)
    tiles, spans = trips(step, tiling)
    tile_bytes = prod(group.block for group in tiling.groups) * element_size(step, slots)
    if spans <= max(min(FEW_TRIPS, FEW_BYTES // tile_bytes), 1):
        return 1
    warps, room = tiles * tiling.warps, COLUMN_WARPS if grouped_axes(step)[2] else ROW_WARPS
    wanted = min(room // warps, -(-spans // 2)) if warps < FEW_WARPS else 1
    return max(wanted, -(-spans // MOST_TRIPS))


def _first_axes(step: Pass, slots: Sequence[Layout]) -> Shape:
    """Marks the axes that the partial results are taken over."""
    order, run = axis_order(streams(step)[0]), list[int]()
    while order and step.reduced[order[0]]:
        run.append(order.pop(0))
    first = tuple(int(in_row and axis not in run) for axis, in_row in enumerate(step.reduced))
    if (
        run
        and any(first)
        and prod(step.shape) >= LARGE_PASS
        and prod(step.shape[axis] for axis in run) * element_size(step, slots) < SHORT_RUN_BYTES
        and prod(n for n, taken in zip(step.shape, first, strict=True) if taken) >= LONG_COLUMN
    ):
        return first
    return step.reduced


def _partials(
    build: Builder, step: Pass, at: int, first: Shape, stages: list[Stage]
) -> tuple[Access, Shape]:
    """Adds the stages that reduce a node over the `first` axes, in parts. Gives their results, and
    a shape in which one of those axes counts the parts."""
    target, layout = _scratch(build, step, first, step.expression[at].dtype)
    upto = step._replace(target=target, expression=step.expression[: at + 1], reduced=first)
    parts = 0
    for piece in pieces(_pruned(build, upto).simplified(), POINT_LIMIT, of_rows=True):
        splits = _splits(piece, build.slots)
        moved = piece._replace(target=piece.target._replace(offset=parts * layout.numel))
        stages.append(Stage(moved, spacing=layout.numel, splits=splits))
        parts += splits
    # Only now is its size known.
    build.slots[-1] = Layout.dense((parts * layout.numel,), layout.dtype)
    build.extras[-1] = build.extras[-1]._replace(layout=build.slots[-1])
    axis = first.index(1)
    strides = (*target.strides[:axis], layout.numel, *target.strides[axis + 1 :])
    shape = (*layout.shape[:axis], parts, *layout.shape[axis + 1 :])
    return target._replace(strides=strides), shape


def _scratch(build: Builder, step: Pass, reduced: Shape, dtype: str) -> tuple[Access, Layout]:
    """A new tensor for results over some axes, laid out as what they are taken from."""
    shape = [1 if taken else n for n, taken in zip(step.shape, reduced, strict=True)]
    layout = Layout.dense(shape, held(dtype), axis_order(streams(step)[0])[::-1])
    return build.whole(build.extra(layout), len(shape)), layout


def _loading(step: Pass, at: int, access: Access, op: str = "") -> Pass:
    """The pass with a load in place of one node; or, given `op`, with a reduction of that load."""
    dtype, nodes = step.expression[at].dtype, step.expression
    new = [Node("load", dtype, (len(step.factors),)), *[Node(op, dtype, (at,))] * bool(op)]
    later = (
        node._replace(args=tuple(k + bool(op) * (k >= at) for k in node.args))
        if node.operands
        else node
        for node in nodes[at + 1 :]
    )
    return step._replace(factors=(*step.factors, access), expression=(*nodes[:at], *new, *later))


def _pruned(build: Builder, step: Pass) -> Pass:
    """The pass without the nodes, factors and windows that its last node does not need."""
    formula, dtype = Formula(), build.slots[step.target.slot].dtype
    value = formula.replay(step, dtype)
    return formula.finish(value, step.shape, step.target, dtype, reduced=step.reduced)
