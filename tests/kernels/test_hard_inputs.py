"""Kinds of input that have broken other kernels, for both of ours."""

import pytest
import torch
from torch.testing import assert_close

from runners.kernels.tensors import torch_dtype
from runners.ops import OperandError
from runners.ops.layout import DTYPES


@pytest.fixture(autouse=True)
def on_the_kernels_device(ops):
    torch.manual_seed(0)
    with torch.device(ops.device):
        yield


def equal(found, expected):
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_index_copy_with_transposed_source_strided_target_and_stepped_index(ops):
    base, source, index = torch.zeros(4, 4), torch.randn(2, 2).t(), torch.tensor([3, 9, 1, 9])[::2]
    expected = base.clone()
    expected[:, ::2].index_copy_(0, index.contiguous(), source.contiguous())
    ops.index_copy_(base[:, ::2], 0, index, source)
    equal(base, expected)


def test_expanded_index_and_source(ops):
    index, source = torch.tensor([2]).expand(5), torch.tensor(1.5).expand(5, 40)
    found = ops.index_add_(torch.zeros(3, 40), 0, index, source)
    equal(found, torch.tensor([[0], [0], [7.5]]).expand(3, 40))


@pytest.mark.parametrize("stride", [0, 1, 7, 1 << 40])
def test_the_stride_of_a_size_one_axis_means_nothing(ops, stride):
    x = torch.randn(30).as_strided((5, 1, 6), (6, stride, 1))
    out = torch.empty(30).as_strided((5, 1, 6), (1, stride, 5))
    equal(ops.mul(x, x, out=out), x * x)
    equal(ops.index_select(x, 1, torch.tensor([0]), out=out), x)


def test_a_write_through_one_column_changes_nothing_else(ops):
    base = torch.zeros(5, 4)
    ops.index_copy_(base[:, 2:3], 0, torch.tensor([4, 0]), torch.ones(2, 1))
    assert base.nonzero().tolist() == [[0, 2], [4, 2]]


@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
def test_offsets_past_two_to_the_31(ops, index_dtype):
    stride = (1 << 30) + 8
    table = torch.empty(2 * stride + 40, dtype=torch.float16).as_strided((3, 40), (stride, 1))
    rows, index = torch.randn(3, 40).half(), torch.tensor([2, 0, 1], dtype=index_dtype)
    ops.index_copy_(table, 0, index, rows)
    equal(table[2], rows[0])
    equal(ops.index_select(table, 0, index), rows)
    equal(ops.gather(table, 0, index[:, None].repeat(1, 40)), rows)
    equal(ops.mul(table, table), rows[[1, 2, 0]].square())


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_a_plain_write_leaves_one_of_its_candidates(ops, dtype):
    index = torch.randint(7, (50_000,))
    values = torch.arange(50_000.0).to(dtype) * (1 + 1j if dtype.is_complex else 1)
    found = ops.index_copy_(
        torch.zeros(7, 20, dtype=dtype), 0, index, values[:, None].repeat(1, 20)
    )
    equal(values[found.real.long()], found)
    equal(index[found.real.long()], torch.arange(7)[:, None].expand(7, 20))


@pytest.mark.parametrize("width", [1, 3, 64])
def test_accumulation_loses_no_update(ops, width):
    index = torch.randint(17, (200_000,)) * (torch.rand(200_000) < 0.1)
    found = ops.index_add_(torch.zeros(17, width), 0, index, torch.ones(200_000, width))
    equal(found, index.bincount().float()[:, None].expand(17, width))


def test_negative_indices_wrap_where_they_do_in_pytorch(ops):
    x, last = torch.arange(6.0).view(2, 3), torch.tensor([-1])
    assert ops.index(x, [last]).tolist() == [[3, 4, 5]]
    assert ops.take(x.t(), last).tolist() == [5]
    assert ops.index_put_(x, [last, last], torch.tensor(9.0))[1, 2] == 9


def test_scalars_and_empty_operands(ops):
    scalar, none = torch.tensor(3.0), torch.zeros(0, dtype=torch.long)
    equal(ops.mul(scalar, scalar), scalar * scalar)
    equal(ops.index_select(scalar, 0, torch.tensor(0)), scalar)
    assert ops.mul(torch.ones(0, 3), torch.ones(3)).shape == (0, 3)
    assert ops.index_select(torch.ones(0, 3), 0, none).shape == (0, 3)
    equal(ops.index_add(torch.ones(2, 3), 0, none, torch.ones(0, 3)), torch.ones(2, 3))
    hollow = ops.index_copy(torch.ones(0, 0), 0, torch.tensor([0]), torch.ones(1, 0))
    assert hollow.shape == (0, 0)
    with pytest.raises(IndexError, match="empty"):
        ops.index_select(torch.ones(0, 3), 0, torch.tensor([0]))


def test_conjugate_and_negative_views(ops):
    z, index = torch.randn(9, 40, dtype=torch.complex128), torch.tensor([8, 2])
    assert_close(ops.mul(z, z), z * z)
    assert_close(ops.mul(z.conj(), z), z.conj() * z)
    assert_close(ops.mul(z, z, out=torch.empty_like(z).conj()), z * z)
    equal(ops.mul(z.imag, z.real), z.imag * z.real)
    equal(ops.mul(z.conj().imag, z.real), -z.imag * z.real)
    equal(ops.index_select(z.conj(), 0, index), z.conj()[index])
    for reduce in ("sum", "prod", "mean", "amax", "amin"):
        target, arguments = z.clone().conj().imag, (0, index[:, None].expand(2, 40), z.real, reduce)
        assert_close(ops.scatter_reduce_(target, *arguments), (-z.imag).scatter_reduce(*arguments))


def test_overlap_is_refused_unless_out_is_exactly_an_input(ops):
    x, y = torch.arange(1.0, 21.0), torch.ones(8)
    square = x[:16].view(4, 4)
    for lhs, out in [(x[:8], x[1:9]), (x[0:16:2], x[2:18:2]), (square.t(), square), (x[:1], x[:8])]:
        with pytest.raises(OperandError, match="out: shares memory with lhs"):
            ops.mul(lhs, torch.ones_like(out), out=out)
    for out in (x[:1].expand(4, 2), x.as_strided((4, 2), (1, 2))):
        with pytest.raises(OperandError, match="out: several elements"):
            ops.mul(y.view(4, 2), y.view(4, 2), out=out)
    with pytest.raises(OperandError, match="out: shares memory with input"):
        ops.index_select(x, 0, torch.arange(20), out=x)
    with pytest.raises(OperandError, match="input: shares memory with source"):
        ops.index_add_(x, 0, torch.arange(20), x)
    equal(x, torch.arange(1.0, 21.0))
    equal(ops.mul(x[0::2], x[0::2], out=x[1::2]), x[0::2].square())
    expected = square.t() * square.t()
    equal(ops.mul(square.t(), square.t(), out=square.t()), expected)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_products_are_close_beside_their_magnitudes(ops, dtype):
    a, b = torch.randn(2, 67, 45, dtype=dtype) * torch.logspace(-9, 9, 45)
    error = (ops.mul(a, b) - a.cdouble() * b.cdouble()).abs()
    assert (error <= 4 * torch.finfo(dtype).eps * a.abs() * b.abs()).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_rounds_once_to_nearest_even(ops, dtype):
    every = torch.arange(-(1 << 15), 1 << 15).short().view(dtype)
    others = every[torch.randint(1 << 16, (64, 1))]
    equal(ops.mul(every, others), (every.float() * others.float()).to(dtype))


def test_a_thousand_bf16_ones_make_a_thousand(ops):
    ones, index = torch.ones(1000, dtype=torch.bfloat16), torch.zeros(1000, dtype=torch.long)
    assert ops.index_add_(ones.new_zeros(1), 0, index, ones).item() == 1000


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [256, 257])
def test_large_transposes(ops, dtype, width):
    a, b = (torch.randint(-9, 9, (width, width)).to(torch_dtype(dtype)) for _ in range(2))
    equal(ops.mul(a, b.t()), a * b.t())
    equal(ops.mul(a, b, out=torch.empty_like(a).t()), a * b)


def test_errors_name_the_operand(ops):
    x, index = torch.ones(3, 4), torch.tensor([0])
    tall = x[:1, :1].expand(1 << 40, 1)
    ops.mul(x, x), ops.mul(tall[:2], tall[:3].t())
    for message, call in {
        r"rhs: \(3, 5\) does not broadcast with lhs \(3, 4\)": lambda: ops.mul(x, torch.ones(3, 5)),
        "source: dtype f64": lambda: ops.index_add(x, 0, index, x[:1].double()),
        "rhs: makes a result of": lambda: ops.mul(tall, tall.t()),
        "rhs: is on meta": lambda: ops.mul(x, x.to("meta")),
        "rhs: must be a tensor or a number": lambda: ops.mul(x, "2"),
        "rhs: is torch.sparse": lambda: ops.mul(x, x.to_sparse()),
        "lhs: requires grad": lambda: ops.mul(x.clone().requires_grad_(), x),
        "lhs: torch.int8": lambda: ops.mul(x.char(), x.char()),
        "out: shape": lambda: ops.mul(x, x, out=torch.ones(4, 3)),
        "dim: 2 is not": lambda: ops.index_select(x, 2, index),
        "index: dtype f32": lambda: ops.index_select(x, 0, index.float()),
        r"indices\[0\]: boolean masks": lambda: ops.index(x, [x > 0]),
        "source: shape": lambda: ops.index_copy_(x, 0, index, x.clone()),
        "reduce: 'median'": lambda: ops.scatter_reduce(x, 0, index[None], x, "median"),
    }.items():
        with pytest.raises(OperandError, match=message):
            call()


def test_autograd_notices_a_write_to_a_saved_tensor(ops):
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    ops.mul(x, x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
