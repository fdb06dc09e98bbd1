"""The contents of index operands."""

from math import gcd, prod

import numpy as np

from runners.ops import OPS
from runners.ops.layout import Shape
from runners.worker.arena import operands
from runners.worker.case import Case, Indices, Operand
from runners.worker.checking.arrays import Array, Stored, storage_dtype, unexpanded
from runners.worker.checking.values import from_file


def index_storages(case: Case, rng: np.random.Generator, turn: int) -> dict[str, Array]:
    """The whole storage of each index operand. Each `turn` gives other indices."""
    specs = {name: (o, o.indices) for name, o in operands(case) if o.indices is not None}
    picks = OPS[case.op].picks if case.op in OPS else None
    dim = case.arguments["dim"] if picks == "elements" else None
    together = _distinct_tuples(specs, rng) if picks == "leading" else {}
    storages = {}
    for name, (operand, spec) in specs.items():
        size, dtype = operand.elements, storage_dtype(operand.layout.dtype)
        if spec.file is not None:
            storages[name] = from_file(operand, 0 if name == "offsets" else turn)
            continue
        shape = _stored_shape(operand)
        # The gaps hold valid indices too, so that ignoring strides is wrong and not a crash.
        gaps = size > prod(shape)
        storage = rng.integers(spec.high or 1, size=size) if gaps else np.zeros(size)
        storages[name] = storage.astype(dtype)
        if 0 not in operand.layout.shape:
            axis = dim if isinstance(dim, int) and shape else None
            if name == "offsets":
                drawn = _starts(spec, shape[0], rng)
            else:
                drawn = together[name] if name in together else _draw(spec, shape, axis, rng, turn)
            unexpanded(Stored(storages[name], operand).view)[...] = drawn
    return storages


def _starts(spec: Indices, bags: int, rng: np.random.Generator) -> Array:
    if spec.pattern == "sequential":
        return np.arange(bags) * (spec.high - 1) // bags
    return np.sort(np.append(0, rng.integers(spec.high, size=bags - 1)))


def _stored_shape(operand: Operand) -> Shape:
    layout = operand.layout
    return tuple(n if s else min(n, 1) for n, s in zip(layout.shape, layout.strides, strict=True))


def _draw(
    spec: Indices, shape: Shape, axis: int | None, rng: np.random.Generator, turn: int
) -> Array:
    """Indices that follow the pattern along `axis`, or over all of `shape` if that is None."""
    high = spec.high
    count = prod(shape) if axis is None else shape[axis]
    lines = (prod(shape) // count, count)
    if spec.pattern == "sequential":
        values = np.broadcast_to((np.arange(count) + turn) % high, lines)
    elif spec.pattern == "zipf":
        values = _zipf(high, lines, rng)
    elif spec.pattern in ("unique", "sorted") and count <= high:
        values = _distinct(high, lines, rng)
    else:
        values = rng.integers(high, size=lines)
    if spec.pattern == "sorted":
        values = np.sort(values)
    if axis is None:
        return values.reshape(shape)
    others = np.delete(shape, axis)
    return np.moveaxis(values.reshape(*others, count), -1, axis)


def _distinct(high: int, lines: tuple[int, int], rng: np.random.Generator) -> Array:
    first = rng.choice(high, (1, lines[1]), replace=False)
    if lines[0] == 1:
        return first
    # A shuffle for each line would cost lines x high. Shifting one draw and looking it up in a
    # permutation keeps each line distinct, and as irregular.
    return rng.permutation(high)[(first + rng.integers(high, size=(lines[0], 1))) % high]


def _zipf(high: int, shape: Shape, rng: np.random.Generator) -> Array:
    """The k-th most common index has a share of about 1/k, and lies anywhere in the table."""
    ranks = np.minimum(((high + 1.0) ** rng.random(shape)).astype(np.int64), high) - 1
    step = int(rng.integers(1, 1 << 20))
    while gcd(step, high) != 1:
        step += 1
    return np.asarray((ranks * step + rng.integers(high)) % high)


def _distinct_tuples(
    specs: dict[str, tuple[Operand, Indices]], rng: np.random.Generator
) -> dict[str, Array]:
    """Draws `unique` operands of one shape together, where one could not be distinct alone."""
    groups: dict[Shape, dict[str, int]] = {}
    for name, (operand, spec) in specs.items():
        if spec.pattern == "unique":
            groups.setdefault(_stored_shape(operand), {})[name] = spec.high
    drawn: dict[str, Array] = {}
    for shape, highs in groups.items():
        if min(highs.values()) < prod(shape) <= prod(highs.values()):
            positions = rng.choice(prod(highs.values()), shape, replace=False)
            drawn.update(zip(highs, np.unravel_index(positions, [*highs.values()]), strict=True))
    return drawn
