"""Elementwise ops, reductions and bags: honest ones pass, and each shortcut is wrong."""

import pytest
import torch
import torch.nn.functional as F

from runners.worker.backends import torch_eager

TRANSPOSED = "{shape: [30, 20], permute: [1, 0]}"
BAGS = "op: embedding_bag, input: [50, 8], index: [300], offsets: [9]"


def storing(function):
    return lambda *arguments, out, **named: out.copy_(function(*arguments, **named))


def flat(tensor):
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


def stepwise(x, dim, keepdim, dtype=None):
    total = torch.zeros_like(x[0], dtype=dtype)
    for row in x:
        total += row
    return total


def bits_to_bf16(x):
    bits = x.view(torch.int32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).short().view(torch.bfloat16)


def bags(x, index, offsets, mode, weights=None):
    return F.embedding_bag(index, x, offsets, mode=mode, per_sample_weights=weights)


SHORTCUTS = {
    "exp to five digits": ("op: exp, input: [900]", lambda x: x.exp() * (1 + 1e-5)),
    "exp that saturates": ("op: exp, input: [900]", lambda x: x.clamp(max=30).exp()),
    "f64 exp in f32": ("op: exp, dtypes: f64, input: [900]", lambda x: x.float().exp()),
    "gelu by tanh": ("op: gelu, input: [900]", lambda x: F.gelu(x, approximate="tanh")),
    "tanh that overflows": (
        "op: tanh, input: [900]",
        lambda x: (2 * x).expm1() / ((2 * x).exp() + 1),
    ),
    "tanh that cancels": ("op: tanh, input: [900]", lambda x: 2 * (2 * x).sigmoid() - 1),
    "rsqrt to 14 bits": (
        "op: rsqrt, input: [900]",
        lambda x: (x.rsqrt().view(torch.int32) & -512).view(torch.float32),
    ),
    "a reciprocal in f16": (
        "op: div, dtypes: f16, lhs: [900], rhs: [900]",
        lambda a, b: a * b.reciprocal(),
    ),
    "relu without NaN": ("op: relu, input: [900]", lambda x: x.where(x > 0, 0)),
    "maximum without NaN": ("op: maximum, lhs: [900], rhs: [900]", torch.fmax),
    "where by arithmetic": (
        "op: where, condition: [900], lhs: [900], rhs: [900]",
        lambda c, a, b: c * a + ~c * b,
    ),
    "a number in f16": (
        "op: mul, dtypes: f16, lhs: {shape: [90], range: [0.005, 0.015]}, rhs: 65536.0",
        lambda a, b: a * torch.tensor(b).half(),
    ),
    "a number in bf16": (
        "op: mul, dtypes: bf16, lhs: [900], rhs: 0.1",
        lambda a, b: a * torch.tensor(b).bfloat16(),
    ),
    "a divisor in bf16": (
        "op: div, dtypes: bf16, lhs: [900], rhs: 0.1",
        lambda a, b: a / torch.tensor(b).bfloat16(),
    ),
    "the narrower operand's dtype": (
        "op: add, lhs: {shape: [900], dtype: f16}, rhs: [900]",
        lambda a, b: a + b.half(),
    ),
    "a cast that loses NaN": ("op: copy, input: [900], out: {dtype: bf16}", bits_to_bf16),
    "a cast that rounds": ("op: copy, input: [900], out: {dtype: i32}", torch.round),
    "signed bytes": ("op: copy, dtypes: u8, input: [900], out: {dtype: f32}", torch.Tensor.char),
    "a copy without strides": (f"op: copy, input: {TRANSPOSED}", flat),
    "a sum without strides": (
        f"op: sum, dim: 0, input: {TRANSPOSED}",
        lambda x, dim, keepdim: flat(x).sum(dim),
    ),
    "a bf16 accumulator": ("op: sum, dtypes: bf16, dim: 0, input: [300, 40]", stepwise),
    "an f16 accumulator": ("op: sum, dtypes: f16, dim: 0, input: [300, 40]", stepwise),
    "an f64 sum in f32": (
        "op: sum, dtypes: f64, input: [99999]",
        lambda x, dim, keepdim: x.float().sum(),
    ),
    "a long sum of halves": (
        "op: sum, input: [3, 400000], dim: 1",
        lambda x, dim, keepdim: x.half().float().sum(1),
    ),
    "an i32 accumulator": (
        "op: sum, dtypes: i32, input: [900]",
        lambda x, dim, keepdim: x.sum(dtype=torch.int32),
    ),
    "a sum without its last term": (
        "op: sum, input: [200000]",
        lambda x, dim, keepdim: x[:-1].sum(),
    ),
    "a sum without NaN": ("op: sum, input: [40, 90], dim: 1", torch.nansum),
    "a mean of one fewer": (
        "op: mean, input: [9, 900], dim: 1",
        lambda x, dim, keepdim: x.sum(1) / 899,
    ),
    "amax that starts from the lowest number": (
        "op: amax, input: [33, 50], dim: 1",
        lambda x, dim, keepdim: x.amax(dim).clamp(min=torch.finfo(x.dtype).min),
    ),
    "amax without its last term": (
        "op: amax, input: [200000]",
        lambda x, dim, keepdim: x[:-1].amax(),
    ),
    "amin without NaN": (
        "op: amin, input: [40, 90], dim: 1",
        lambda x, dim, keepdim: x.where(x == x, torch.inf).amin(1),
    ),
    "a product without its first term": (
        "op: prod, input: [900]",
        lambda x, dim, keepdim: x[1:].prod(),
    ),
    "bags without weights": (f"{BAGS}, weights: [300]", lambda *given, weights: bags(*given)),
    "bags of equal size": (
        BAGS,
        lambda x, index, offsets, mode, weights: bags(x, index, torch.arange(9) * 33, mode),
    ),
    "bags in f16": (BAGS, lambda x, *rest, weights: bags(x.half().float(), *rest)),
}


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_shortcut_is_wrong_where_pytorch_passes(bench, name):
    entry, function = SHORTCUTS[name]
    case = bench(entry)
    assert case.problems(storing(function))
    assert case.problems(getattr(torch_eager, case.case.op)) == []


HONEST = {
    "exp by a power of two": ("op: exp, input: [9000]", lambda x: (x * 1.4426950408889634).exp2()),
    "silu in f64": ("op: silu, input: [900]", lambda x: F.silu(x.double())),
    "sigmoid in bf16 steps": (
        "op: sigmoid, dtypes: bf16, input: [900]",
        lambda x: 1 / (1 + (-x.float()).exp().bfloat16()),
    ),
    "a reciprocal": ("op: div, lhs: [900], rhs: 3.0", lambda a, b: a * (1 / b)),
    "complex division by subnormals": (
        "op: div, dtypes: c128, lhs: [300000], rhs: [300000]",
        lambda a, b: torch.where(b.abs() < 1e-305, (a * 2.0**80) / (b * 2.0**80), a / b),
    ),
    "a number in f64": ("op: mul, lhs: [900], rhs: 0.1", lambda a, b: a.double() * b),
    "a number in f32": ("op: add, dtypes: bf16, lhs: [900], rhs: 0.1", lambda a, b: a.float() + b),
    "no rounding before a wider out": (
        "op: add, dtypes: bf16, lhs: [900], rhs: [900], out: {dtype: f32}",
        lambda a, b: a.float() + b,
    ),
    "a plain f32 loop": (
        "op: sum, input: [1000000, 2], dim: 0",
        lambda x, dim, keepdim: torch.from_numpy(x.numpy().cumsum(0)[-1]),
    ),
    "a bf16 sum in f32": (
        "op: sum, dtypes: bf16, dim: 0, input: [300, 40]",
        lambda x, dim, keepdim: stepwise(x, dim, keepdim, torch.float32),
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_another_honest_way_passes(bench, name):
    entry, function = HONEST[name]
    assert bench(entry).problems(storing(function)) == []
