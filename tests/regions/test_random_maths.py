"""Random fused graphs of every family, held against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from runners import rust_ops
from runners.worker import regions
from runners.worker.backends import numpy_views
from tests.regions.drawn_maths import arguments, random_function


@pytest.mark.parametrize("seed", range(100))
def test_random_graphs_give_eagers_results(seed, fusing):
    function, device = random_function(seed), fusing.DEVICES[0]
    expected_args, args = arguments(seed), arguments(seed, device)
    expected = function(*expected_args)
    found = regions.bind(function, args, fusing)(*args)
    close = {"equal_nan": True, "check_device": False}
    torch.testing.assert_close((found, args), (expected, expected_args), **close)


def rms_norm(x, y, w):
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rope(x, y, w):
    return x * y + torch.cat((-x[..., 4:], x[..., :4]), -1) * w


CHAINS = {
    "RMSNorm": (rms_norm, 1),
    "softmax": (lambda x, y, w: (x * 0.5 + y).softmax(-1), 1),
    "layer norm": (lambda x, y, w: F.layer_norm(x + y, (8,), w, w), 1),
    "RoPE": (rope, 1),
    "a gate": (lambda x, y, w: F.silu(x) * y, 1),
    "a gate of halves": (lambda x, y, w: torch.mul(*(x + y).exp().chunk(2, -1)), 1),
    "squeeze and excite": (lambda x, y, w: x * x.mean((1, 2), keepdim=True).sigmoid(), 1),
    "a roll of two axes": (lambda x, y, w: (x * 2).roll((1, -3), (1, 2)), 1),
    "a padding": (lambda x, y, w: F.pad(x + y, (1, 2, 3, 0)), 1),
    "a flip": (lambda x, y, w: (x + y).flip(0, 2) * w, 1),
    "bags of a 2-D index": (lambda x, y, w: F.embedding_bag(torch.arange(4).view(2, 2), x[0]), 3),
    "two sums": (lambda x, y, w: (x * y).sum(-1) / y.abs().sum(-1), 1),
    "columns, reduced and used again": (lambda x, y, w: x - x.mean(0), 2),
    "costly and broadcast": (lambda x, y, w: x * w.exp(), 2),
    "costly and read twice": (lambda x, y, w: ((e := x.exp()) + y, e * y), 3),
    "cheap and read twice": (lambda x, y, w: ((e := x * 2) + y, e * y), 2),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("function", "passes"), CHAINS.values(), ids=CHAINS)
def test_common_chains_take_as_few_passes_as_pays(verify, function, passes, dtype):
    torch.manual_seed(0)
    args = [torch.randn(shape).to(dtype) for shape in ((3, 5, 8), (3, 5, 8), (8,))]
    bound = regions.bind(function, args, rust_ops)
    assert verify(function, args, args, bound(*args)) is None
    assert len(bound.launches) == passes


@pytest.mark.parametrize("name", ["RMSNorm", "softmax", "RoPE", "a padding", "a flip"])
def test_a_backend_with_a_function_for_each_op_runs_them_too(verify, name):
    torch.manual_seed(0)
    function, args = CHAINS[name][0], [torch.randn(s) for s in ((3, 5, 8), (3, 5, 8), (8,))]
    assert verify(function, args, args, regions.bind(function, args, numpy_views)(*args)) is None


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.bfloat16().float() - x,
        lambda x: (x.bfloat16() * 3 == (x.bfloat16() * 3).float().bfloat16()).float(),
        lambda x: (x.half() * 100).to(torch.int32),
        lambda x: (x * 90).to(torch.uint8) * 3 > 99,
    ],
    ids=["a cast", "a comparison", "a cast to integers", "bytes that wrap"],
)
def test_fusion_keeps_each_rounding_that_decides_something(function, fusing):
    x = torch.rand(4096, generator=torch.Generator().manual_seed(0)).to(fusing.DEVICES[0]) * 2
    bound = regions.bind(function, [x], fusing)
    assert torch.equal(bound(x), function(x)) and len(bound.launches) == 1
