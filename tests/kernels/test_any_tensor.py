"""Tensors and modes that are not plain give PyTorch's answer or a clear error."""

import warnings

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

from runners import rust_ops
from runners.kernels.tensors import layout_of
from runners.ops import OPS, OperandError


@pytest.fixture
def x(ops):
    """Its layouts are cached already, so that no test passes just by being the first call."""
    torch.manual_seed(0)
    x = torch.randn(4, 6, device=ops.device)
    for lhs in (x, x[1:]):
        ops.mul(lhs, lhs), ops.mul(lhs, lhs.clone()), ops.mul(lhs, lhs, out=lhs.clone())
    return x


def chain(ops, x, index):
    """Uses the three forms: a new result, `out`, and in place."""
    rows = ops.index(x, [index, None])
    scaled = ops.mul(rows, x[:1], out=torch.empty_like(rows))
    ops.index_add_(x, 0, index, scaled)
    return ops.scatter_reduce(x, 0, index[:, None], rows, "amax", include_self=False) + 1


def expected_of_chain(x, index):
    rows = x[index]
    x.index_add_(0, index, rows * x[:1])
    return x.scatter_reduce(0, index[:, None], rows, "amax", include_self=False) + 1


def assert_runs_chain(run, device, counts=(3,)):
    for count in counts:
        x, index = torch.randn(4, 6, device=device), torch.randint(4, (count,), device=device)
        copy = x.clone()
        assert_close(run(x, index), expected_of_chain(copy, index))
        assert_close(x, copy)


def test_fake_tensors_get_a_fake_result(ops, x):
    with FakeTensorMode() as mode:
        fake = mode.from_tensor(x)
        for lhs in (fake, fake[1:], fake.t()):
            found, expected = ops.mul(lhs, lhs), lhs * lhs
            assert (type(found), found.stride()) == (type(lhs), expected.stride())
        with pytest.raises(AssertionError, match="convert all Tensors to FakeTensors"):
            ops.mul(x, x)
    assert ops.mul(fake[1:], fake[1:]).shape == (3, 6)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert type(ops.mul(x, x)) is type(fake)
    assert ops.mul(x.to("meta"), x[0].to("meta")).shape == x.shape


def test_subclasses_see_the_call(ops, x):
    pair = TwoTensor(x, x + 1)[1:]
    found = ops.mul(pair, pair)
    assert_close((found.a, found.b), (x[1:].square(), (x[1:] + 1).square()))

    class Tagged(torch.Tensor):
        pass

    for _ in range(2):
        found = ops.mul(x.as_subclass(Tagged), x)
        assert type(found) is Tagged
        assert torch.equal(found, x * x)


def test_modes_see_the_call(ops, x):
    seen = []

    def record(self, function, types, args=(), kwargs=None):
        seen.append(str(function))
        return function(*args, **kwargs or {})

    expected, z = x * x, torch.complex(x, x + 1)
    for base, hook in ((TorchFunctionMode, "function"), (TorchDispatchMode, "dispatch")):
        seen.clear()
        with type("Recorder", (base,), {f"__torch_{hook}__": record})():
            found, conjugated = ops.mul(x, x), ops.mul(z.conj(), z)
        assert sum(name.startswith("stridebench.") for name in seen) == 2
        assert_close((found, conjugated), (expected, z.conj() * z))


def test_function_transforms(ops, x):
    def into(a):
        return ops.mul(a, a, out=torch.empty_like(a))

    for transform in (torch.func.functionalize, torch.vmap):
        assert_close(transform(lambda a: ops.mul(a[..., 1:], a[..., 1:]))(x), (x * x)[:, 1:])
        assert_close(transform(into)(x), x * x)
    index = torch.tensor([0], device=x.device)

    def in_place(a):
        return ops.index_add_(a, 0, index, a[:1] + 1)

    with pytest.raises(OperandError, match="input: is a wrapped"):
        torch.func.functionalize(in_place)(x)
    assert_close(torch.vmap(in_place)(x.clone()), x.index_add(1, index, x[:, :1] + 1))
    assert_close(torch.vmap(lambda a: ops.index(a, [index]), 1)(x), x[index].t())
    assert torch.vmap(lambda a: ops.index(a, [index]))(x[:0]).shape == (0, 1)
    with pytest.raises(OperandError, match="out: has no axis for vmap"):
        torch.vmap(lambda a: ops.mul(a, a, out=x[0].clone()))(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_no_derivative_is_silently_lost(ops, x):
    with forward_ad.dual_level():
        assert_close(ops.mul(x, x), x * x)
        with pytest.raises(OperandError, match="rhs: has a tangent"):
            ops.mul(x, forward_ad.make_dual(x.clone(), x))
    with pytest.raises(OperandError, match="lhs: has a tangent"):
        torch.func.jvp(lambda a: ops.mul(a, a), (x,), (x,))
    with pytest.raises(OperandError, match="lhs: requires grad"):
        torch.func.grad(lambda a: torch.vmap(lambda row: ops.mul(row, row))(a).sum())(x)


def test_a_parameter_is_taken_only_while_grad_mode_is_off(ops, x):
    weight, expected = torch.nn.Parameter(x.clone()), x * x
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(ops.mul(weight, x), expected)
        with pytest.raises(OperandError, match="lhs: requires grad"):
            ops.mul(weight, x)
    with torch.no_grad():
        assert_close(ops.mul(weight, x, out=weight).data, expected)


def test_an_inference_tensor_is_written_only_in_that_mode(ops, x):
    ordinary = x.clone()
    with torch.inference_mode():
        made = x.clone(), x.clone()
        # Outside the mode, its own tensors have the dispatch keys that these have inside.
        ops.mul(x, x, out=ordinary), ops.mul(made[0], made[0], out=made[1])
    with pytest.raises(OperandError, match="out: was made in inference mode"):
        ops.mul(made[0], made[0], out=made[1])
    assert_close(ops.mul(made[0], x, out=ordinary), made[1])


def test_tensors_without_memory_of_their_own(ops, x):
    assert not ops.mul(torch._efficientzerotensor(x.shape, device=x.device), x).any()
    lazy, before = x._lazy_clone(), x.clone()
    ops.mul(x, x, out=lazy)
    assert_close((x, lazy), (before, before * before))
    with warnings.catch_warnings(action="ignore"):
        nested = [torch.nested.nested_tensor([x, x], layout=k) for k in (None, torch.jagged)]
    for each in nested:
        with pytest.raises(OperandError, match="lhs: is nested"):
            ops.mul(each, each)


@pytest.mark.parametrize("kept", [0, 95])
def test_a_storage_that_was_freed_or_shrunk(ops, x, kept):
    broken = x.clone()
    views = broken, broken[1:]
    broken.untyped_storage().resize_(kept)
    for view, whole in zip(views, (x, x[1:]), strict=True):
        with pytest.raises(OperandError, match="rhs: needs 96 bytes"):
            ops.mul(whole, view)
        with pytest.raises(OperandError, match="out: needs 96 bytes"):
            ops.mul(whole, whole, out=view)


def test_a_numpy_integer_is_a_dim(ops, x):
    index = torch.tensor([2, 0], device=x.device)
    for dim in (np.int64(1), np.int32(0), np.int64(-1)):
        assert_close(ops.index_select(x, dim, index), x.index_select(dim, index))
    for dim in (True, 1.0, index[1]):
        with pytest.raises(OperandError, match="dim: "):
            ops.index_select(x, dim, index)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("how", ["real", "symbolic", *["jit"] * hasattr(torch.jit, "trace")])
def test_a_trace_replays_the_call(ops, x, how):
    example = x.clone(), torch.tensor([3, 0, 3], device=x.device)
    chain(ops, *example)
    if how == "jit":
        traced = torch.jit.trace(lambda a: ops.mul(ops.mul(a, a), a, out=a + 1), x)
        assert_close(traced(x + 1), (x + 1) ** 3)
    else:
        traced = make_fx(lambda *a: chain(ops, *a), tracing_mode=how)(*example)
        assert_runs_chain(traced, x.device)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_compile_makes_one_graph_for_all_sizes(ops, x):
    torch.compiler.reset()
    compiled = torch.compile(chain, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_runs_chain(lambda *a: compiled(ops, *a), x.device, counts=(3, 5, 9))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_numpy_integer_is_a_dim_under_compile(ops, x):
    index = torch.tensor([2, 0], device=x.device)
    compiled = torch.compile(
        lambda dim: ops.index_select(x, dim, index), fullgraph=True, backend="aot_eager"
    )
    for dim in (np.int64(1), np.int64(0)):
        assert_close(compiled(dim), x.index_select(dim, index))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_compile_refuses_overlap_as_a_plain_call_does(ops, x):
    def compiled(function):
        return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")

    with pytest.raises(RuntimeError, match="shares memory with lhs"):
        compiled(lambda a: ops.mul(a[1:], a[1:], out=a[:-1]))(x)
    expected = x[::2] * x[1::2]
    assert_close(compiled(lambda a: ops.mul(a[::2], a[1::2], out=a[::2]))(x), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_inductor_reads_a_target_before_it_is_written(ops, x):
    def updated(library, a, index):
        old, twice = a.clone(), a * 2
        library.index_add_(a, 0, index, old)
        return a - old, a - twice

    index, copy = torch.tensor([3, 0, 3, 1], device=x.device), x.clone()
    # Looking for the processor's vector instructions takes Inductor most of its time.
    compiled = torch.compile(updated, fullgraph=True, options={"cpp.vec_isa_ok": False})
    assert_close((compiled(ops, x, index), x), (updated(torch.Tensor, copy, index), copy))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("strict", [False, True])
def test_export(ops, x, strict):
    class Model(torch.nn.Module):
        def forward(self, x, index):
            return chain(ops, x, index)

    example = x.clone(), torch.tensor([3, 0, 3], device=x.device)
    sizes = None, {0: torch.export.Dim("count")}
    exported = torch.export.export(Model(), example, dynamic_shapes=sizes, strict=strict)
    assert_runs_chain(exported.run_decompositions().module(), x.device, counts=(1, 3, 7))


def test_a_bound_program_takes_only_plain_tensors():
    x = torch.ones(3)
    run = rust_ops.KERNELS.bind(OPS["mul"].lower(layout_of(x), layout_of(x), None))
    assert torch.equal(run(x, x), x)
    with pytest.raises(OperandError, match="argument 0: PyTorch would dispatch it to Python"):
        run(TwoTensor(x, x), x)
    with pytest.raises(OperandError, match="argument 0: PyTorch would dispatch it"):
        make_fx(lambda a: run(a, a))(x)
    with pytest.raises(OperandError, match=r"argument 1: is Layout\(shape=\(4,\)"):
        run(x, torch.ones(4))
