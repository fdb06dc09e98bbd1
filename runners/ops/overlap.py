"""Whether strided views share memory, decided exactly from their layouts."""

from collections import Counter
from math import gcd

from runners.ops.layout import DTYPES, Layout

# Views made by slicing and permuting are settled in a few steps. The general problem is
# NP-hard, so contrived strides that take this many (about 0.1 s) are taken to overlap.
MAX_STEPS = 100_000


def overlaps_itself(layout: Layout) -> bool:
    """Whether two positions of the view are the same element."""
    if layout.numel == 0:
        return False
    pairs = zip(layout.shape, layout.strides, strict=True)
    axes = sorted((abs(s), n - 1) for n, s in pairs if n > 1)
    below = 0
    for k, (stride, last) in enumerate(axes):
        if stride <= below:
            # Between 1 and `last` steps on this axis, undone by steps either way on faster ones.
            terms = [(stride, last - 1), *((s, 2 * n) for s, n in axes[:k])]
            if _reachable(terms, below - stride):
                return True
        below += stride * last
    return False


def overlap(a: Layout, b: Layout, distance: int) -> bool:
    """Whether the views share a byte, when `b` starts `distance` bytes after `a`."""
    if a.numel == 0 or b.numel == 0:
        return False
    terms = []
    for layout in (a, b):
        size = DTYPES[layout.dtype].size
        terms.append((1, size - 1))
        terms += [(s * size, n - 1) for n, s in zip(layout.shape, layout.strides, strict=True)]
    # Counting b's bytes back from its last makes every term positive.
    return _reachable(terms, distance + b.span * DTYPES[b.dtype].size - 1)


def _reachable(terms: list[tuple[int, int]], total: int) -> bool:
    """Whether `total` is a sum that uses each (stride, most) at most `most` times."""
    merged: Counter[int] = Counter()
    for stride, most in terms:
        if stride and most:
            merged[stride] += most
    levels: list[tuple[int, int, int, int]] = []
    reach = divisor = 0
    for stride, most in sorted(merged.items()):
        divisor = gcd(divisor, stride)
        levels.append((stride, most, reach, divisor))
        reach += stride * most

    pending = [(len(levels), total)]
    steps = 0
    while pending:
        depth, rest = pending.pop()
        if rest == 0:
            return True
        if depth == 0:
            continue
        stride, most, reach, divisor = levels[depth - 1]
        if rest % divisor == 0:
            counts = range(max(0, -((reach - rest) // stride)), min(most, rest // stride) + 1)
            steps += len(counts)
            if steps > MAX_STEPS:
                return True
            pending += [(depth - 1, rest - count * stride) for count in counts]
    return False
