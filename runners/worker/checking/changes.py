"""Secret changes to a few elements of the timed inputs. Each keeps its operand's character."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from runners.ops import OPS
from runners.worker.case import Case
from runners.worker.checking.arrays import Array, Key, Stored, narrow, unexpanded, widen
from runners.worker.protocol import Patch

Change = tuple[Patch, ...]

PROBES = 64
"""Spread evenly, so that no thirtieth of an output can be left undone unseen."""

MOST_CHANGES = 12
"""For each operand. A backend that samples its inputs for changes will miss nearly all of them."""

STRIKING = 8
"""A value this much larger than the rest wins a maximum, and shows through rounding."""


def random_points(shape: tuple[int, ...], count: int, rng: np.random.Generator) -> Key:
    return tuple(rng.integers(extent, size=count) for extent in shape)


def spread(count: int, rng: np.random.Generator, ends: bool = False) -> Array:
    """Positions below `count`: one in each of some equal parts, and perhaps the first and last."""
    parts = min(PROBES, count // 8 + 1, count)
    inner = ((np.arange(parts) + rng.random(parts)) * count / parts).astype(np.int64)
    return np.unique(np.append(inner, [0, count - 1]) if ends and count else inner)


def change_count(elements: int) -> int:
    return min(MOST_CHANGES, elements // 16 + 1)


def data_changes(
    name: str, stored: Stored, offsets: Array, rng: np.random.Generator, scale: int = 1
) -> Iterator[Change]:
    """Each element gets the value of another, times `scale` and negated if its values are free."""
    dtype, storage = stored.dtype, stored.storage
    others = widen(storage[rng.integers(len(storage), size=len(offsets))], dtype)
    if stored.operand.values is None:
        others = ~storage[offsets] if storage.itemsize == 1 else others * -scale
    for offset, value in dict(zip(offsets, narrow(others, dtype), strict=True)).items():
        yield (_patch(name, stored, offset, value),)


def index_changes(
    case: Case, stored: Mapping[str, Stored], rng: np.random.Generator
) -> Iterator[Change]:
    """Swaps two indices of one line, at the same places in operands of one shape. In an ascending
    line, one index grows instead. So distinct indices stay distinct, and sorted ones sorted."""
    seed, patches = rng.integers(1 << 62), []
    for name, each in stored.items():
        view, indices = unexpanded(each.view), each.operand.indices
        if indices is None or indices.pattern == "sequential" or view.size < 2 or name == "offsets":
            continue
        axis = max(axis for axis, extent in enumerate(view.shape) if extent > 1)
        if case.op in OPS and OPS[case.op].picks == "elements":
            axis = int(str(case.arguments["dim"])) % view.ndim
        elif case.op in OPS and OPS[case.op].family == "bag":  # a swap within a bag does nothing
            axis = 0 if len(view) > 1 else axis
        dice = np.random.default_rng(seed)
        point = list(random_points(view.shape, 1, dice))
        point[axis] = np.arange(view.shape[axis])
        offsets = each.offsets(tuple(point))
        line = each.storage[offsets]
        steps = np.diff(line)
        if (steps >= 0).all():
            roomy = np.flatnonzero(steps > (steps > 0).all())
            new = {at: line[at] + 1 for at in dice.choice(roomy, min(len(roomy), 1))}
        else:
            first, second = dice.choice(len(line), 2, replace=False)
            new = {first: line[second], second: line[first]}
        patches += [_patch(name, each, offsets[at], value) for at, value in new.items()]
    if patches:
        yield tuple(patches)


def put(stored: Mapping[str, Stored], changes: Iterable[Change], new: bool) -> None:
    for patch in (patch for change in changes for patch in change):
        storage = stored[patch.name].storage
        value = bytes.fromhex(patch.new if new else patch.old)
        storage[patch.position] = np.frombuffer(value, storage.dtype)[0]


@contextmanager
def applied(stored: Mapping[str, Stored], changes: Iterable[Change]) -> Iterator[None]:
    put(stored, changes, new=True)
    try:
        yield
    finally:
        put(stored, changes, new=False)


def _patch(name: str, stored: Stored, offset: int, value: Array | np.generic) -> Patch:
    new = np.asarray(value, stored.storage.dtype)
    return Patch(name, int(offset), stored.storage[offset].tobytes().hex(), new.tobytes().hex())
