"""On the CPU, 16-bit floats accumulate in f32 and round once."""

import pytest
import torch

from runners import rust_ops
from runners.kernels.regions.graph import trace
from runners.kernels.regions.lowering import Lowered

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])

# The target's shape, the dim, how many updates, and how many positions they name. Tables that are
# busy or barely touched, with wide, narrow, strided and no rows.
LAYOUTS = [
    ((3,), 0, 5000, 3),
    ((500_000,), 0, 3000, 7),
    ((500_000,), 0, 40_000, 500_000),
    ((5, 70), 0, 9000, 5),
    ((5, 3), 0, 3000, 5),
    ((3000, 70), 0, 3000, 3000),
    ((3000, 5), 0, 900, 4),
    ((6, 5000), 0, 300, 6),
    ((70, 40), 1, 1500, 40),
    ((70, 9000), 1, 300, 2),
    ((3, 50, 33), 1, 700, 50),
    ((4, 9), 0, 1, 4),
]


@pytest.fixture(autouse=True)
def restore_threads():
    torch.manual_seed(0)
    yield
    rust_ops.set_num_threads(None)


@pytest.mark.parametrize(("shape", "dim", "count", "named"), LAYOUTS)
@pytest.mark.parametrize("expanded", [True, False])
def test_results_are_the_exact_ones_rounded(dtype, shape, dim, count, named, expanded):
    """The sums are exact in f32, and those of the means pass the largest f16."""
    updates = (*shape[:dim], count, *shape[dim + 1 :])
    drawn = [n if axis == dim or not expanded else 1 for axis, n in enumerate(updates)]
    index = torch.randint(named, drawn).expand(updates)
    target = torch.randint(-9, 9, shape).to(dtype)
    for reduce, scale in (("sum", 1), ("mean", 128)):
        source = (torch.randint(-3, 9, updates) * scale).to(dtype)
        for include_self, threads in ((True, 3), (False, 1)):
            rust_ops.set_num_threads(threads)
            how = {"reduce": reduce, "include_self": include_self}
            found = rust_ops.scatter_reduce(target, dim, index, source, **how)
            exact = target.float().scatter_reduce(dim, index, source.float(), **how)
            assert torch.equal(found, exact.to(dtype)), how


@pytest.mark.parametrize(("shape", "count"), [((50, 70), 30_000), ((9000, 70), 30_000)])
def test_the_bits_are_those_of_a_serial_f32_sum_at_every_thread_count(dtype, shape, count):
    index, source = torch.randint(shape[0], (count,)), torch.randn(count, shape[1]).to(dtype)
    expected = rust_ops.index_add_(torch.zeros(shape), 0, index, source.float()).to(dtype)
    for threads in (1, 2, 7):
        rust_ops.set_num_threads(threads)
        found = rust_ops.index_put_(torch.zeros(shape, dtype=dtype), [index], source, True)
        assert torch.equal(found, expected)


@pytest.mark.parametrize("rows", [2, 100_000])
def test_products_round_once(dtype, rows):
    source = torch.full((500, 5), 1 + 2**-7, dtype=dtype)
    index = torch.zeros(500, 5, dtype=torch.int64)
    found = rust_ops.scatter_reduce(torch.ones(rows, 5, dtype=dtype), 0, index, source, "prod")
    assert (found[0] == torch.tensor((1 + 2**-7) ** 500).to(dtype)).all()
    assert (found[1:] == 1).all()


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_fused_passes_round_once(dtype, reduce):
    def messages(out, x, weights, senders, receivers):
        updates = x[senders] * weights
        index = receivers[:, None].expand(updates.shape)
        return out.scatter_reduce(0, index, updates, reduce)

    scale = 64 if reduce == "mean" else 1
    values = [torch.randint(9, shape) for shape in ((6, 20), (30, 20), (4000, 1))]
    values[2] *= scale
    indices = [torch.randint(30, (4000,)), torch.randint(5, (4000,))]
    args = [*(value.to(dtype) for value in values), *indices]
    exact = messages(*(value.float() for value in values), *indices)
    assert torch.equal(Lowered(trace(messages, args), args, rust_ops)(*args), exact.to(dtype))
