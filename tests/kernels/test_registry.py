"""Every kind of argument passes through PyTorch's operators, whatever engine lies under them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

from runners.ops import OperandError
from runners.ops.formula import Formula
from runners.ops.rules import Builder
from tests.kernels import oracle

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

ours = SimpleNamespace(**oracle.KERNELS.functions("oracle"))
theirs = SimpleNamespace(
    **{name: getattr(torch, name) for name in ("add", "mul", "div", "where", "sum", "amax")},
    add_=torch.Tensor.add_,
    copy=lambda input, out: out.copy_(input),
    embedding_bag=lambda input, index, offsets=None, mode="sum", weights=None: F.embedding_bag(
        index, input, offsets, mode=mode, per_sample_weights=weights
    ),
)


def maths(ops, x, whole, mask, index, offsets):
    return (
        ops.add(x, 0.5),
        ops.mul(whole, 2.5),
        ops.mul(whole, x.shape[0]),
        ops.add(mask, True),
        ops.mul(x, 1j),
        ops.div(whole, x, out=torch.empty_like(x, dtype=torch.float64)),
        ops.add_(x.clone(), whole),
        ops.add_(x.clone(), 3),
        ops.where(mask, 1.0, x),
        ops.where(mask, whole, 7),
        ops.where(mask, 1, 2.0),
        ops.copy(x[0], out=torch.empty_like(x, dtype=torch.float16)),
        ops.sum(mask),
        ops.sum(x, -1),
        ops.amax(whole, (0, 1), keepdim=True),
        ops.embedding_bag(x, index[None], mode="max"),
        ops.embedding_bag(x, index, offsets, weights=x[0, :3]),
    )


def drawn(rows=4):
    torch.manual_seed(rows)
    x, index = torch.randn(rows, 6), torch.randint(rows, (3,))
    return x, (x.abs() * 5).to(torch.uint8), x > 0, index, torch.tensor([0, 2])


def traced(*arguments):
    return maths(ours, *arguments)


def assert_does_the_maths(run, rows):
    for count in rows:
        assert_close(tuple(run(*drawn(count))), maths(theirs, *drawn(count)))


def test_compile():
    compiled = torch.compile(traced, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_does_the_maths(compiled, (4, 9))


def test_a_symbolic_trace():
    assert_does_the_maths(make_fx(traced, tracing_mode="symbolic")(*drawn()), (4, 9))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    class Model(torch.nn.Module):
        def forward(self, x, whole, mask, index, offsets):
            return traced(x, whole, mask, index, offsets)

    sizes = (*[{0: torch.export.Dim("rows")}] * 3, None, None)
    exported = torch.export.export(Model(), drawn(), dynamic_shapes=sizes, strict=strict)
    assert_does_the_maths(exported.run_decompositions().module(), (4, 9))


def test_fake_tensors():
    real = traced(*(arguments := drawn()))
    with FakeTensorMode() as mode:
        x, *others = map(mode.from_tensor, arguments)
        for found, expected in zip(traced(x, *others), real, strict=True):
            assert (found.shape, found.stride()) == (expected.shape, expected.stride())
            assert found.dtype == expected.dtype
        with pytest.raises(OperandError, match="out: dtype u8 cannot hold"):
            ours.add(x, 1, out=others[0])
        with pytest.raises(OperandError, match="out: shares memory with input"):
            ours.copy(x.flatten(), out=x.flatten().view(torch.float16)[24:])


def test_a_subclass():
    found = traced(*(TwoTensor(each, each.clone()) for each in drawn()))
    assert_close([each.b for each in found], maths(theirs, *drawn()))


@pytest.mark.parametrize("size", [0, 2])
def test_vmap(size):
    batch = [each.expand(size, *each.shape) for each in drawn()]
    expected = [each.expand(size, *each.shape) for each in maths(theirs, *drawn())]
    assert_close(torch.vmap(traced)(*(each.clone() for each in batch)), expected)


def test_numbers_that_change():
    x = drawn()[0]
    compiled = torch.compile(lambda by: ours.mul(x, by), fullgraph=True, backend="aot_eager")
    for by in (2.0, 0.25, 3, 5, np.float64(1.5), np.float64(2.5)):
        assert_close(compiled(by), x * by)
    for by in (np.float32(0.5), np.int32(3), np.float64(1.5), np.bool_(True)):
        assert_close(ours.mul(x, by), x * by.item())


def test_a_program_with_many_arguments_and_several_results():
    lowered = []

    def lower(scale, *layouts):
        build, shape = Builder(*layouts), layouts[0].shape
        slots = [build.extra(layouts[0]._replace(dtype=dtype)) for dtype in ("f32", "f64")]
        for slot, primitive in zip(slots, ("add", "maximum"), strict=True):
            formula = Formula()
            value = formula.number(scale, "f32")
            for at in range(len(layouts)):
                value = formula.apply(primitive, value, build.load(formula, build.whole(at, 1)))
            build.compute(shape, build.whole(slot, 1), formula, value)
        lowered.append(shape)
        return build.program(slots[0])._replace(returned=tuple(slots))

    roles = {"scale": "operand"} | {f"x{at}": "data" for at in range(40)}
    run = oracle.KERNELS.dispatcher(roles, lower)
    for length, scale in ((8, 0.5), (8, 0.5), (12, 2.5)):
        xs = torch.randn(40, length)
        expected = xs.sum(0) + scale, xs.amax(0).clamp(min=scale).double()
        assert_close(run((scale, *xs)), expected)
    assert len(lowered) == 2
