from copy import deepcopy

import pytest
import torch

from configs.regions import expert_combine, message_passing
from runners.worker.checking.accuracy import Standard, Tolerance


def graph(dtype):
    torch.manual_seed(0)
    destination = torch.cat([torch.zeros(2000, dtype=torch.int64), torch.arange(300) // 3 + 1])
    features, weight = torch.rand(101, 4) + 0.5, torch.rand(2300, 1) + 0.5
    return [features.to(dtype), torch.randint(101, (2300,)), destination, weight.to(dtype)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.complex128])
def test_any_order_of_summing_passes_and_lost_updates_do_not(verify, dtype):
    features, *edges = args = graph(dtype)
    backwards = message_passing(features, *(each.flip(0) for each in edges))
    source, destination, weight = edges
    wide = torch.promote_types(dtype, torch.float64)
    exact = message_passing(features.to(wide), source, destination, weight.to(wide)).to(dtype)
    assert verify(message_passing, args, args, backwards) is None
    assert verify(message_passing, args, args, exact) is None
    # In 16 bits one lost update is smaller than the errors of the node that has 2,000.
    lost = 60 if dtype.itemsize == 2 else 1
    assert verify(
        message_passing, args, args, message_passing(features, *(e[:-lost] for e in edges))
    )


def test_an_update_in_place_must_happen_and_touch_nothing_else(verify):
    before = [torch.rand(5, 2), torch.ones(1, 2), torch.tensor([3]), torch.ones(1)]

    def verdict(damage):
        after = [tensor.clone() for tensor in before]
        expert_combine(*after)
        damage(*after)
        return verify(lambda *args: expert_combine(*args).shape, before, after, None)

    assert verdict(lambda *_: None) is None
    assert "`args[0][3, " in verdict(lambda hidden, *_: hidden.copy_(before[0]))
    assert "`args[0][0, 1]`" in verdict(lambda hidden, *_: hidden[0, 1].add_(1e-3))
    assert "`args[1][0, " in verdict(lambda _, answers, *__: answers.zero_())


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize(
    ("held", "legal"), [(2, True), (6, True), (4, False), (8, False), (0, False)]
)
def test_a_contested_element_holds_one_of_its_candidates(verify, dtype, held, legal):
    def function(table, index, source):
        return table.index_copy(0, index, source * 2)

    args = [torch.zeros(3, dtype=dtype), torch.tensor([1, 2, 1]), torch.tensor([1, 2, 3]).to(dtype)]
    assert (verify(function, args, args, torch.tensor([0, held, 4]).to(dtype)) is None) == legal


def test_a_product_may_be_taken_in_any_order(verify):
    def function(table, index, source):
        return table.scatter_reduce(0, index, source, "prod")

    torch.manual_seed(0)
    table, index, source = args = [torch.ones(2), torch.randint(2, (50,)), torch.rand(50) + 0.5]
    assert verify(function, args, args, function(table, index.flip(0), source.flip(0))) is None
    assert verify(function, args, args, function(table, index[1:], source[1:]))


@pytest.mark.parametrize(
    ("dtype", "fault"), [(torch.float32, 1.001), (torch.float16, 1.1), (torch.bfloat16, 1.1)]
)
def test_other_operators_are_allowed_their_rounding(verify, dtype, fault):
    def function(x, weight):
        normal = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)
        return torch.nn.functional.silu(normal @ weight) - x, x.sum()

    torch.manual_seed(0)
    args = [torch.randn(64, 32).to(dtype), (torch.randn(32, 32) / 6).to(dtype)]
    exact = [value.to(dtype) for value in function(*(tensor.double() for tensor in args))]
    assert verify(function, args, args, exact) is None
    assert "`result[0][" in verify(function, args, args, [exact[0] * fault, exact[1]])


@pytest.mark.parametrize("second", [torch.nan, 1.0, -torch.inf])
def test_an_infinity_must_stay_one(verify, second):
    args = [torch.tensor([1, torch.inf])]
    problem = verify(lambda x: x * x, args, args, torch.tensor([1, second]))
    assert f"`result[1]` is {second}; expected inf" in problem


def test_nan_is_right_where_eager_has_it(verify):
    args = [torch.tensor([2, torch.nan])]
    assert verify(lambda x: x * x, args, args, args[0] * args[0]) is None


def routed(logits, experts):
    weights, chosen = (logits * 1.3).softmax(-1).topk(2)
    return (experts[chosen] * weights[..., None]).sum(1), chosen


@pytest.mark.parametrize("seed", range(5))
def test_a_near_tie_may_fall_either_way_but_a_wrong_choice_may_not(seed):
    torch.manual_seed(seed)
    logits, experts = args = [torch.randn(4096, 8).bfloat16(), torch.randn(8, 16).bfloat16()]
    standard = Standard(routed, args)
    mixed, chosen = routed(logits.float().flip(1), experts.float().flip(0))
    results = [mixed.bfloat16(), 7 - chosen]
    assert not torch.equal(results[1], standard.eager[1])
    assert standard.problem(results) is None and standard.is_telling(results)
    assert standard.problem(routed(logits.index_fill(1, torch.tensor(3), -9), experts))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_one_number_is_not_held_to_pytorchs_luck(dtype):
    for seed in range(30):
        x = torch.randn(3000, generator=torch.Generator().manual_seed(seed)).to(dtype)
        other_order = (
            x.float().flip(0).cumsum(0)[-1].to(dtype)
            if dtype.itemsize == 2
            else x.view(3, -1).sum(0).sum()
        )
        assert Standard(torch.sum, [x]).problem([other_order]) is None


def test_a_cast_inside_the_function_is_part_of_pytorchs_error():
    def function(x):
        return x.bfloat16().sin().float() * 3

    x = torch.randn(500, generator=torch.Generator().manual_seed(0))
    standard = Standard(function, [x])
    assert standard.problem([x.sin() * 3]) is None
    assert standard.problem([x.sin() * 3.3])


def test_a_result_that_rounding_swamps_tells_nothing():
    x = torch.rand(500, generator=torch.Generator().manual_seed(0)).bfloat16()
    standard = Standard(lambda x: (x + 100) - 100, [x])
    assert standard.problem([x]) is None and not standard.is_telling([x])


@pytest.mark.parametrize("kind", ["convolution", "recurrent", "bits"])
def test_modules_and_functions_that_mind_their_dtypes_allow_a_more_accurate_result(kind):
    torch.manual_seed(0)
    module = torch.nn.LSTM(8, 8) if kind == "recurrent" else torch.nn.Conv1d(5, 4, 3)

    def function(x):
        y = module(x.view(torch.int32).view(torch.float32) if kind == "bits" else x)
        return y[0] if kind == "recurrent" else y

    x = torch.randn(6, 5, 8)
    standard = Standard(function, [x])
    with torch.no_grad():
        exact = deepcopy(module).double()(x.double())
    exact = (exact[0] if kind == "recurrent" else exact).float()
    assert standard.problem([exact]) is None and standard.is_telling([exact])
    assert standard.problem([exact.half().float()])


def test_an_integer_made_of_nan_may_be_anything():
    x = torch.tensor([1.3, torch.nan, -2.6] * 30)
    standard = Standard(lambda x: x.round().to(torch.int8), [x])
    assert standard.problem([torch.tensor([1, -128, -3] * 30, dtype=torch.int8)]) is None
    assert standard.problem([torch.tensor([1, 0, -2] * 30, dtype=torch.int8)])


def test_an_infinity_is_one_rounding_from_the_largest_number_and_no_other():
    wide = torch.linspace(1, 65519, 1000, dtype=torch.float64)
    tolerance = Tolerance(wide.half(), wide, torch.finfo(torch.half).eps)
    tolerance.allow(wide.half(), wide, 1)
    for at, worst in ((999, None), (990, 990)):
        assert tolerance.worst(wide.half().index_fill(0, torch.tensor(at), torch.inf)) == worst
