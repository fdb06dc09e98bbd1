"""`torch.compile(model, backend="stridebench")`, held against eager PyTorch."""

from collections import Counter
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

from runners.kernels.compiler.part import Part
from tests.regions.drawn_maths import arguments, random_function

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def device(fusing):
    torch._dynamo.reset()
    torch.manual_seed(0)
    return fusing.DEVICES[0]


def compiled(function, **options):
    return torch.compile(function, backend="stridebench", fullgraph=True, **options)


def left_to_pytorch(function, *args):
    """The operators that PyTorch itself runs in a call after the first."""
    function(*args)
    with torch.autograd.profiler.profile() as profile:
        function(*args)
    names = (event.name for event in profile.function_events)
    return Counter(name.removeprefix("aten::") for name in names if name.startswith("aten::"))


class Block(torch.nn.Module):
    """A normalised, gated layer, and attention over the edges of a graph."""

    def __init__(self):
        super().__init__()
        self.norm, self.linear = torch.nn.LayerNorm(8), torch.nn.Linear(8, 16)

    def forward(self, x, source, target):
        gate, value = self.linear(self.norm(x)).chunk(2, -1)
        h = F.silu(gate) * value.roll(1, 0)
        score = F.leaky_relu(h.sum(-1).index_select(0, source)).exp()
        total = x.new_zeros(x.shape[0]).scatter_add(0, target, score)
        messages = h.index_select(0, source) * (score / total[target])[:, None]
        return torch.cat([torch.zeros_like(h).index_add(0, target, messages), x.softmax(-1)], 1)


def graph(nodes, edges, device):
    ends = torch.randint(nodes, (2, edges), device=device)
    return torch.randn(nodes, 8, device=device, requires_grad=True), *ends


def test_training_gives_eagers_outputs_and_gradients_on_changing_sizes(device, monkeypatch):
    lowerings, lower = [], Part._lower
    monkeypatch.setattr(Part, "_lower", lambda *a: lowerings.append(1) or lower(*a))
    model = Block().to(device)
    ours, counts = compiled(model, dynamic=True), []
    for step in range(12):
        args, found = graph(21 + step, 70 + 3 * step, device), []
        for function in (model, ours):
            out = function(*args)
            found.append(
                (out, torch.autograd.grad(out.sin().sum(), [args[0], *model.parameters()]))
            )
        torch.testing.assert_close(found[1], found[0], rtol=1e-4, atol=1e-4)
        counts.append(len(lowerings))
    assert 0 < counts[-1] <= 4 * counts[0]


def test_only_the_matmul_is_left_to_pytorch(device):
    with torch.no_grad():
        left = left_to_pytorch(compiled(Block().to(device)), *graph(9, 30, device))
    assert left["addmm"] == 1
    assert not left.keys() & {"mul", "add", "sum", "gather", "index_add", "cat", "exp", "clone"}


def test_matmuls_add_into_each_other_unless_one_is_needed_too(device):
    def function(x, w):
        kept = x @ w.T
        return x @ w + F.linear(x, w, w[0]) + (x * 2) @ w, kept + x.exp() @ w, kept

    x, w = (torch.randn(n, 4, device=device, requires_grad=True) for n in (5, 4))
    ours, found = compiled(function), []
    for each in (function, ours):
        outputs = each(x, w)
        found.append((outputs, torch.autograd.grad(sum(map(torch.sum, outputs)), (x, w))))
    torch.testing.assert_close(found[1], found[0], rtol=1e-4, atol=1e-4)
    assert left_to_pytorch(ours, x, w)["addmm_"] == 2


def test_a_maximum_over_bags_drops_the_nans_that_eager_drops(device):
    table = torch.tensor([[1.0], [torch.nan]], device=device)
    function = compiled(lambda t, at: F.embedding_bag(at, t, mode="max") * 2)
    assert function(table, torch.tensor([[0, 1]], device=device)).item() == 2


def test_outputs_are_the_callers_own(device):
    function, x = compiled(lambda x: (x.exp().sum(0), (x * 2).T)), torch.randn(5, 4, device=device)
    first = function(x)
    kept = deepcopy(first)
    function(x + 1)
    torch.testing.assert_close(first, kept, rtol=0, atol=0)
    assert first[1].stride() == (x * 2).T.stride()


def write_rows(cache, at, new):
    cache[:, at] = new * 2
    return cache.sum(1)


def write_slices(cache, at, new):
    cache[1:, 2:4] = new[1:] + 1
    cache[0, 5] = 3
    return cache


def add_and_keep_the_old(cache, at, new):
    old = cache.clone()
    return cache.index_add_(1, at, new) - old


def shift(cache, at, new):
    cache[:, 1:] = cache[:, :-1].clone()
    return cache.mul_(2).clone()


@pytest.mark.parametrize("function", [write_rows, write_slices, add_and_keep_the_old, shift])
def test_inputs_are_updated_as_in_eager(function, device):
    args = [torch.randn(3, 9, 4), torch.tensor([7, 2]), torch.randn(3, 2, 4)]
    args = [tensor.to(device) for tensor in args]
    ours, others = compiled(function), deepcopy(args)
    for _ in range(2):
        found = ours(*args)
        torch.testing.assert_close((found, args), (function(*others), others))
        assert (found is args[0]) == (function is write_slices)


def test_an_update_of_a_few_rows_does_not_touch_the_others(device):
    def write(cache, at, new):
        cache[:, at] = new
        cache[:, 4:6] = new

    cache = torch.zeros(3, 9, 4, device=device)
    at, new = torch.tensor([7, 2], device=device), torch.ones(3, 2, 4, device=device)
    programs, lower = [], Part._lower
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Part, "_lower", lambda *a: programs.append(lower(*a)) or programs[-1])
        left = left_to_pytorch(compiled(write), cache, at, new)
    assert {torch.Size(map(int, s.shape)).numel() for p in programs for s in p.passes} == {24}
    assert "copy_" not in left and cache.sum() == 48


def test_random_numbers_are_eagers(device):
    def function(x):
        return F.dropout(x + 1, 0.5) * torch.rand_like(x), torch.randn_like(x) * 2

    x, found = torch.randn(64, device=device), []
    for each in (function, compiled(function)):
        torch.manual_seed(1)
        found.append(each(x))
    torch.testing.assert_close(found[1], found[0])


def test_what_the_kernels_cannot_take_is_left_to_pytorch(device):
    def function(x, mask, small):
        y = (x * 2).sin().index_put((mask,), x.new_ones(()))
        return y + (small * 2).to(x.dtype), F.embedding_bag(small.long()[None], y[:, None] + 1)

    x = torch.randn(6, device=device)
    args = (x, x > 0, torch.arange(6, device=device).to(torch.int16))
    torch.testing.assert_close(compiled(function)(*args), function(*args))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: (x.clamp(min=-1), x.clamp(-1, 3), 1 - x, 0.5 - x, x**3), torch.uint8),
        (lambda x: x * 2**63, torch.float32),
        (lambda x: x.index_select(0, x[0, :2].long()).float(), torch.float8_e4m3fn),
    ],
)
def test_numbers_and_dtypes_beyond_ours_give_eagers_results(function, dtype, device):
    x = torch.arange(12, device=device).view(4, 3).to(dtype)
    torch.testing.assert_close(compiled(function)(x), function(x))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_training_on_sizes_that_depend_on_data(device):
    def function(x, mask):
        rows = (x[mask] * 2)[:, 1:].repeat(2, 1)
        return F.pad(rows.T, (1, 1)).sin(), F.pad(x, (mask.sum().item(), 0))

    x, ours = torch.randn(4, 3, device=device, requires_grad=True), compiled(function)
    for count in (3, 0, 1):
        mask = torch.arange(4, device=device) < count
        outs = [each(x, mask) for each in (ours, function)]
        torch.testing.assert_close(*[(o, torch.autograd.grad(o[0].sum(), x)) for o in outs])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pad(x[x[:, 0] > 0], (0, 0, 1, 2))[1] * 2,
        lambda x: F.interpolate(x.view(1, 1, -1), scale_factor=1.7)[0, 0, :3] * 2,
    ],
)
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_size_that_a_part_cannot_work_out_is_left_to_pytorch(function, device):
    x = torch.randn(5, 4, device=device, requires_grad=True)
    outs = [each(x) for each in (compiled(function, dynamic=True), function)]
    torch.testing.assert_close(*[(out, torch.autograd.grad(out.sum(), x)) for out in outs])


def test_a_layer_norm_under_autocast_keeps_its_statistics_in_f32():
    x = (torch.arange(24).view(3, 8).sin() + 30).bfloat16()
    weight = torch.ones(8, requires_grad=True)

    def function(x, weight):
        return F.layer_norm(x, (8,), weight)

    outs = compiled(function)(x, weight).sum(), function(x.float(), weight).sum()
    found, expected = (torch.autograd.grad(out, weight) for out in outs)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_inductors_mode_is_ignored():
    assert compiled(lambda x: x * 2, mode="reduce-overhead")(torch.ones(())) == 2


def test_a_tensor_subclass_is_fused_part_by_part(device):
    a, b = torch.randn(5, device=device), torch.randn(5, device=device)
    found = compiled(lambda x: x.exp() * 2)(TwoTensor(a, b))
    torch.testing.assert_close((found.a, found.b), (a.exp() * 2, b.exp() * 2))


def test_a_bad_index_is_an_error():
    function = compiled(lambda x, at: x.index_select(0, at) * 2)
    for bad in (-1, 4):
        with pytest.raises(IndexError):
            function(torch.ones(4, 3), torch.tensor([0, bad]))


@pytest.mark.parametrize("seed", range(1000, 1015))
def test_random_graphs_give_eagers_results(seed, device):
    function, args, others = random_function(seed), *(arguments(seed, device) for _ in "ab")
    traced = make_fx(function)(*arguments(seed, device))
    found, expected = compiled(traced)(*args), function(*others)
    torch.testing.assert_close((found, args), (expected, others), equal_nan=True)
