"""Along which axes of a pass each operand's elements lie close together."""

from collections.abc import Sequence
from math import prod

from runners.ops.layout import DTYPES, Layout, Shape
from runners.ops.program import Access, Lookup, Pass

# The hardware's units: a thread's widest access, L2's smallest transfer, a cache line, a warp.
VECTOR_BYTES = 16
SECTOR_BYTES = 32
LINE_BYTES = 128
WARP = 32


def distances(operand: Access | Lookup) -> Shape:
    """About how far apart in memory neighbours along each axis are, in elements."""
    apart = [*map(abs, operand.strides)]
    for lookup in operand.lookups if isinstance(operand, Access) else ():
        for axis, stride in enumerate(lookup.strides):
            if stride:
                apart[axis] = max(apart[axis], min(abs(step) for _, step in lookup.digits))
    return tuple(apart)


def reached(step: Pass, operand: Access) -> int:
    """The number of axes along which an operand moves."""
    return sum(
        bool(apart) and n > 1 for apart, n in zip(distances(operand), step.shape, strict=True)
    )


def streams(step: Pass) -> list[Access]:
    """The operands that are broadcast least, and so make most of the traffic."""
    operands = (*step.factors, step.target)
    most = max(reached(step, operand) for operand in operands)
    return [operand for operand in operands if reached(step, operand) == most]


def element_size(step: Pass, slots: Sequence[Layout]) -> int:
    """The bytes for which tiles are sized. Narrower operands then move in shorter vectors, so that
    every thread takes the same points of each."""
    operands = streams(step) if any(step.reduced) else [*streams(step), step.target]
    return max(DTYPES[slots[operand.slot].dtype].size for operand in operands)


def alignment(value: int, vector: int) -> int:
    """`gcd` for a `vector` that is a power of two. It asks no more of a symbol than it must."""
    while value % vector:
        vector //= 2
    return vector


def input_distances(step: Pass) -> list[Shape]:
    return [*map(distances, step.factors), *map(distances, step.lookups)]


def axis_order(operand: Access) -> list[int]:
    """An operand's axes, fastest first."""
    apart = distances(operand)
    return sorted(range(len(apart)), key=lambda axis: (not apart[axis], apart[axis], -axis))


def axis_orders(step: Pass, size: int) -> list[list[int]]:
    """The target's order of axes, then those of up to two operands that disagree with it."""
    orders = [axis_order(step.target)]
    for apart in input_distances(step):
        own = sorted((axis for axis in orders[0] if apart[axis]), key=apart.__getitem__)
        if len(orders) < 3 and not any(_follows(own, order, step.shape, size) for order in orders):
            orders.append(own)
    return orders


def quickest(operand: Access | Lookup, groups: Sequence[Sequence[int]], shape: Shape) -> int:
    """The group of axes along which neighbouring threads should take an operand."""
    apart = distances(operand)
    moving = [i for i, axes in enumerate(groups) if any(apart[axis] for axis in axes)]

    def reach(i: int) -> tuple[int, int]:
        # Up to the fourth point, so that a tiny innermost axis does not hide a long jump behind it.
        covered, farthest = 1, 0
        for axis in groups[i]:
            if covered < 4:
                farthest = max(farthest, apart[axis] // covered)
            covered *= shape[axis]
        return farthest or max(apart), -i

    return min(moving, key=reach) if len(moving) > 1 else len(groups) - 1


def _follows(own: list[int], order: list[int], shape: Shape, size: int) -> bool:
    """Whether a warp that walks in `order` still finds this operand in runs of two sectors."""
    covered = dict.fromkeys(own, 1)
    for axis in order:
        if axis in own:
            room = WARP * VECTOR_BYTES // size // prod(covered.values())
            covered[axis] = max(min(shape[axis], room), 1)
    run = size
    for axis in own:
        run *= covered[axis]
        if covered[axis] < shape[axis]:
            return run >= 2 * SECTOR_BYTES
    return True
