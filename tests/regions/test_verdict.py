import pytest
import torch

from configs.regions import expert_combine, message_passing
from runners.worker.regions import verify


def graph(dtype):
    torch.manual_seed(0)
    destination = torch.cat([torch.zeros(2000, dtype=torch.int64), torch.arange(300) // 3 + 1])
    features, weight = torch.rand(101, 4) + 0.5, torch.rand(2300, 1) + 0.5
    return [features.to(dtype), torch.randint(101, (2300,)), destination, weight.to(dtype)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.complex128])
def test_any_order_of_summing_passes_and_one_lost_update_does_not(dtype):
    features, source, destination, weight = args = graph(dtype)
    backwards = torch.zeros_like(features)
    for edge in reversed(range(len(source))):
        backwards[destination[edge]] += features[source[edge]] * weight[edge]
    wide = torch.promote_types(dtype, torch.float64)
    exact = message_passing(features.to(wide), source, destination, weight.to(wide)).to(dtype)
    assert verify(message_passing, args, args, backwards) is None
    assert verify(message_passing, args, args, exact) is None
    lost = message_passing(features, source[:-1], destination[:-1], weight[:-1])
    assert "at [100, 0]" in verify(message_passing, args, args, lost)


def test_an_update_in_place_must_happen_and_touch_nothing_else():
    before = [torch.rand(5, 2), torch.ones(1, 2), torch.tensor([3]), torch.ones(1)]

    def verdict(damage):
        after = [tensor.clone() for tensor in before]
        expert_combine(*after)
        damage(*after)
        return verify(lambda *args: expert_combine(*args).shape, before, after, None)

    assert verdict(lambda *_: None) is None
    assert "`args[0]`" in verdict(lambda hidden, *_: hidden.copy_(before[0]))
    assert "at [0, 1]" in verdict(lambda hidden, *_: hidden[0, 1].add_(1e-6))
    assert "`args[1]`" in verdict(lambda _, answers, *__: answers.zero_())


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize(
    ("held", "legal"), [(2, True), (6, True), (4, False), (8, False), (0, False)]
)
def test_a_contested_element_holds_one_of_its_candidates(dtype, held, legal):
    def function(table, index, source):
        return table.index_copy(0, index, source * 2)

    args = [torch.zeros(3, dtype=dtype), torch.tensor([1, 2, 1]), torch.tensor([1, 2, 3]).to(dtype)]
    assert (verify(function, args, args, torch.tensor([0, held, 4]).to(dtype)) is None) == legal


def test_a_product_may_be_taken_in_any_order():
    def function(table, index, source):
        return table.scatter_reduce(0, index, source, "prod")

    torch.manual_seed(0)
    table, index, source = args = [torch.ones(2), torch.randint(2, (50,)), torch.rand(50) + 0.5]
    assert verify(function, args, args, function(table, index.flip(0), source.flip(0))) is None
    assert verify(function, args, args, function(table, index[1:], source[1:]))


@pytest.mark.parametrize(
    ("dtype", "fault"), [(torch.float32, 1.001), (torch.float16, 1.1), (torch.bfloat16, 1.5)]
)
def test_other_operators_are_allowed_their_rounding(dtype, fault):
    def function(x, weight):
        normal = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)
        return torch.nn.functional.silu(normal @ weight) - x, x.sum()

    torch.manual_seed(0)
    args = [torch.randn(64, 32).to(dtype), (torch.randn(32, 32) / 6).to(dtype)]
    exact = [value.to(dtype) for value in function(*(tensor.double() for tensor in args))]
    assert verify(function, args, args, exact) is None
    assert "`result[0]`" in verify(function, args, args, [exact[0] * fault, exact[1]])


@pytest.mark.parametrize(
    ("outputs", "reason"),
    [
        (None, "returned 0 tensors, not 1"),
        (torch.ones(1), "has shape"),
        (torch.ones(2).double(), "has dtype"),
        (torch.tensor([1, torch.nan]), "is nan at [1]; expected inf"),
        (torch.tensor([1.0, 1.0]), "is 1.0 at [1]; expected inf"),
    ],
)
def test_malformed_results(outputs, reason):
    args = [torch.tensor([1, torch.inf])]
    assert reason in verify(lambda x: x * x, args, args, outputs)


def test_nan_is_right_where_eager_has_it():
    args = [torch.tensor([2, torch.nan])]
    assert verify(lambda x: x * x, args, args, args[0] * args[0]) is None
