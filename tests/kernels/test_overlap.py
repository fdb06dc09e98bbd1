from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from runners.ops.layout import DTYPES, Layout
from runners.ops.overlap import overlap, overlaps_itself

layouts = st.builds(
    lambda axes, dtype: Layout(tuple(n for n, _ in axes), tuple(s for _, s in axes), dtype),
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 14)), max_size=3),
    st.sampled_from(["f32", "i64"]),
)


def addresses(layout, start=0):
    size = DTYPES[layout.dtype].size
    return [
        start + size * sum(p * s for p, s in zip(point, layout.strides, strict=True)) + byte
        for point in product(*map(range, layout.shape))
        for byte in range(size)
    ]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(layouts, layouts, st.integers(-30, 30))
def test_overlap_is_exact(a, b, words):
    assert overlaps_itself(a) == (len(set(addresses(a))) < len(addresses(a)))
    assert overlap(a, b, 4 * words) == bool(set(addresses(a)) & set(addresses(b, 4 * words)))


def test_large_interleaved_views_are_told_apart():
    left = Layout((10**6, 500), (1000, 1), "f32")
    even = Layout((10**6, 500), (1000, 2), "f32")
    assert not overlap(left, left, 500 * 4)
    assert not overlap(even, even, 4)
    assert overlap(even, even, 8)
