"""Random fused passes give on the CPU what their definition gives."""

import pytest
import torch

from runners import rust_ops
from runners.worker import regions
from tests.kernels import oracle
from tests.triton_ops import fused


@pytest.mark.parametrize(("points", "count"), [(200, 100), (5000, 60), (200_000, 20)])
def test_drawn_passes(points, count):
    for seed in range(count):
        program, tensors = fused.drawn(seed, points)
        if program.passes[0].combine != "set" and points > 5000:
            continue  # The oracle takes their updates one by one.
        twins = fused.drawn(seed, points)[1]
        found = rust_ops.KERNELS.bind(program)(*tensors)
        assert torch.equal(found, oracle.KERNELS.bind(program)(*twins)), (seed, program)


def messages(x, index):
    return torch.zeros_like(x).index_add_(0, index, x.exp())


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: x.sum(),
        lambda x, index: x.sum(0),
        lambda x, index: x.view(-1).softmax(0),
        lambda x, index: (x * x).view(-1, 4).mean(0),
        messages,
    ],
    ids=["all", "columns", "one long row", "narrow columns", "a scatter"],
)
def test_bits_do_not_depend_on_the_threads(function):
    torch.manual_seed(0)
    args = [torch.randn(4000, 128, dtype=torch.float64), torch.randint(50, (4000,))]
    bound, results = regions.bind(function, args, rust_ops), []
    try:
        for threads in (1, 2, 5):
            rust_ops.set_num_threads(threads)
            results.append(bound(*args).clone())
    finally:
        rust_ops.set_num_threads(None)
    torch.testing.assert_close(results[0], function(*args))
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_fused_mean_of_16_bit_floats_is_rounded_once():
    def mean(out, index, x):
        return out.scatter_reduce(0, index, x.flip(0).abs(), "mean", include_self=False)

    # Their sum is past the range of f16.
    args = [torch.zeros(2).half(), torch.zeros(3000).long(), torch.full((3000,), -99.0).half()]
    assert regions.bind(mean, args, rust_ops)(*args).tolist() == [99, 0]


def test_a_primitive_that_its_type_lacks_is_refused():
    f = fused.Fused(4)
    value = f.apply("exp", f.read(torch.arange(4)))
    with pytest.raises(ValueError, match="does not fit its operands"):
        rust_ops.KERNELS.bind(f.into(torch.arange(4), value)[0])
