from collections import Counter
from itertools import product
from math import prod

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from runners.kernels.triton.build import variant_of
from runners.kernels.triton.pieces import pieces
from runners.kernels.triton.plan import divisor, schedule
from runners.kernels.triton.tiling import tile
from runners.ops import OPS
from runners.ops.layout import DTYPES, Layout
from runners.ops.program import Access, Lookup, Pass
from tests.triton_ops import fused

seeded = settings(derandomize=True, deadline=None, max_examples=300)


@seeded
@given(st.integers(0, 2**31 - 1), st.integers(1, 2**30), st.sampled_from([1, 2, 8]))
@example(2**31 - 1, 7, 1)
@example(2**31 - 2, 2**30 - 1, 1)
def test_multiplying_by_a_divisor_divides(n, d, vector):
    grain, magic, shift = divisor(d, vector)
    assert magic < 2**32
    for numerator in (n, n // d * d, max(n // d * d - 1, 0)):
        assert numerator // grain.value * magic >> shift == numerator // d


@st.composite
def products(draw):
    shape = draw(st.lists(st.sampled_from([2, 3, 7, 16, 33, 500]), max_size=6))
    dtype = draw(st.sampled_from(list(DTYPES)))

    def layout(may_broadcast):
        extents = [1 if may_broadcast and draw(st.booleans()) else n for n in shape]
        return Layout.dense(extents, dtype, draw(st.permutations(range(len(shape)))))

    lhs, rhs = layout(True), layout(True)
    result = tuple(map(max, lhs.shape, rhs.shape))
    out = Layout.dense(result, dtype, draw(st.permutations(range(len(shape)))))
    return OPS["mul"].lower(lhs, rhs, out)


@seeded
@given(products())
def test_a_tiling_covers_each_axis_once_with_a_block_that_a_gpu_can_run(program):
    (step,) = program.passes
    tiling = tile(step, DTYPES[program.slots[0].dtype].size)
    assert sorted(a for group in tiling.groups for a in group.axes) == [*range(len(step.shape))]
    elements = prod(group.block for group in tiling.groups)
    assert elements.bit_count() == tiling.warps.bit_count() == 1
    assert 32 * tiling.warps <= min(elements, 1024)


def visited(step):
    (lookup,) = step.target.lookups
    operands = (step.target, lookup, *step.factors)
    return Counter(
        tuple(o.offset + sum(map(int.__mul__, point, o.strides)) for o in operands)
        for point in product(*map(range, step.shape))
    )


def test_the_pieces_of_a_large_pass_visit_the_same_elements():
    target = Access(0, (0, 1, 40), (Lookup(1, (2, 0, 0), ((9, 5),), offset=3),), offset=7)
    step = Pass((13, 5, 3), target, (Access(2, (15, 3, 1)),), "add")
    parts = list(pieces(step, limit=10))
    assert max(prod(part.shape) for part in parts) <= 10
    assert sum(map(visited, parts), Counter()) == visited(step)


def kv_write(length):
    source = Layout.dense((4, 8, length, 128), "bf16", (0, 2, 1, 3))
    cache = Layout.dense((4, 8, 2**20, 128), "bf16")
    return OPS["index_copy_"].lower(cache, 2, Layout.dense((length,), "i64"), source)


def transposed(length):
    shape = (length, 4096)
    return OPS["mul"].lower(Layout.dense(shape, "f32"), Layout.dense(shape, "f32", (1, 0)), None)


def product_of_vectors(length):
    return OPS["mul"].lower(Layout.dense((length,), "f32"), Layout.dense((length,), "f32"), None)


def picked_rows(length):
    table, index = Layout.dense((5000, 64), "bf16"), Layout.dense((length,), "i64")
    return OPS["index_select"].lower(table, 0, index, None)


def row_sums(length):
    return OPS["sum"].lower(Layout.dense((length, 4096), "bf16"), 1, False, None)


@pytest.mark.parametrize(
    ("lower", "most"),
    [(product_of_vectors, 4), (picked_rows, 4), (kv_write, 4), (transposed, 14), (row_sums, 3)],
)
def test_a_varying_length_needs_few_kernels(lower, most):
    schedules = map(schedule, map(lower, [*range(1, 600), *range(600, 200_000, 997)]))
    assert len({variant_of(p, each.slots) for each in schedules for p in each.plans}) <= most


@pytest.mark.parametrize(("shape", "sweeps"), [((9000, 32768), 0), ((9000, 10**5), 1)])
def test_a_softmax_reads_a_row_once_if_it_fits_and_otherwise_twice(shape, sweeps):
    x = torch.empty(shape, device="meta")
    (plan,) = schedule(fused.softmax(x, 1, x)[0]).plans
    assert len(plan.rows.sweeps) == sweeps
