"""Random copies, elementwise ops, reductions and bags give what PyTorch gives on the CPU."""

import random
import warnings
from math import inf, nan, prod

import pytest
import torch
import torch.nn.functional as F

from runners.kernels.tensors import torch_dtype
from runners.ops import OPS, OperandError
from runners.ops.layout import DTYPES
from tests.kernels.drawing import Drawing

SPECIAL = [0.0, -0.0, inf, -inf, nan, 1e-40, -6e-8, 3e38, -65504.0, 88.0, -104.0]
NUMBERS = [2, -3, 300, True, 0.1, -2.5, 65536.0, 1.5 - 2j]
EXACT = ("copy", "neg", "conj", "relu", "where", "maximum", "minimum", "amax", "amin")


class Maths(Drawing):
    def __init__(self, seed, device):
        super().__init__(random.Random(seed), device)
        self.special = self.rng.random() < 0.4

    def any_dtype(self):
        return torch_dtype(self.rng.choice(list(DTYPES))) if self.rng.random() < 0.3 else self.dtype

    def any_shape(self):
        if self.rng.random() < 0.8:
            return self.shape()
        while prod(shape := self.rng.choices([1, 3, 16, 49, 130, 1100], k=3)) > 100_000:
            pass
        return shape

    def values(self, shape, dtype, special=True, may_expand=True):
        values = torch.randn(shape, dtype=torch.complex128) * 4
        values = values if dtype.is_complex else values.real.clone()
        if special and self.special and dtype.is_floating_point:
            odd = torch.tensor(SPECIAL, dtype=torch.float64)[torch.randint(len(SPECIAL), shape)]
            values = torch.where(torch.rand(shape) < 0.1, odd, values)
        if not (dtype.is_floating_point or dtype.is_complex):
            values = values.long() // (4 if dtype == torch.bool else 1)
        tensor = self.laid_out(values.to(dtype), may_expand)
        return tensor.conj() if self.rng.random() < 0.2 else tensor

    def out(self, shape, dtype):
        return self.values(shape, dtype, may_expand=False)

    def operand(self, shape, dtype, **options):
        part = [self.rng.choice([n, n, n, 1]) for n in shape[self.rng.choice([0, 0, 0, 1, 9]) :]]
        return self.values(part, dtype, **options)


def on_cpu(value):
    return value.cpu().clone() if isinstance(value, torch.Tensor) else value


def widened(value):
    if isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex()):
        return value.to(torch.promote_types(value.dtype, torch.float64))
    return value


def assert_as_good(found, expected, exact, ulps, scale=None):
    """`found` is PyTorch's answer, as near as that to the exact one, or within some ulps of it."""
    found = found.cpu()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    fine = (found == expected) | (found.isnan() & expected.isnan())
    if ulps and (found.is_floating_point() or found.is_complex()):
        info, rounded = torch.finfo(found.dtype), exact.to(found.dtype)
        size = exact.abs() if scale is None else scale
        slack = ulps * info.eps * size.clamp(min=info.tiny) * (2 if found.is_complex() else 1)
        allowed = torch.maximum(slack, (widened(expected) - exact).abs().nan_to_num(0, 0))
        fine |= ((widened(found) - exact).abs() <= allowed) & allowed.isfinite()
        fine |= (found == rounded) | (found.isnan() & rounded.isnan())
        # What is not finite has no agreed form among complex numbers.
        fine |= found.is_complex() & ~found.isfinite() & ~expected.isfinite()
    assert fine.all(), (found[~fine][:4], expected[~fine][:4])


def seeds(library, op):
    # Each new layout costs Triton a compilation.
    return [f"{op} {at}" for at in range(60 if library.device == "cpu" else 8)]


def with_torch(name, arguments):
    if name in ("maximum", "minimum") and not isinstance(arguments[1], torch.Tensor):
        dtype = torch.result_type(*arguments)
        arguments = [arguments[0].to(dtype), torch.tensor(arguments[1], dtype=dtype)]
    spelt = {"copy": torch.clone, "conj": torch.conj_physical, "silu": F.silu, "gelu": F.gelu}
    return (spelt.get(name) or getattr(torch, name))(*arguments)


@pytest.mark.parametrize("op", [name for name, op in OPS.items() if op.family == "elementwise"])
def test_elementwise(library, op):
    name, compared = op.rstrip("_"), 0
    for seed in seeds(library, op):
        draw = Maths(seed, library.device)
        shape, arguments = draw.any_shape(), []
        for role in OPS[op].roles.values():
            if role == "operand" and draw.rng.random() < 0.3:
                arguments.append(draw.rng.choice(NUMBERS))
            elif role != "out":
                dtype = torch.bool if role == "condition" else draw.any_dtype()
                arguments.append(draw.operand(shape, dtype))
        if OPS[op].in_place:
            arguments[0] = draw.out(shape, draw.dtype)
        given = list(map(on_cpu, arguments))
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = with_torch(name, given)
        except (RuntimeError, TypeError):
            continue
        if expected.dtype == torch.complex32 or (name == "abs" and given[0].dtype == torch.bool):
            continue
        out = arguments[0] if OPS[op].in_place else None
        if out is None and draw.rng.random() < 0.5:
            out = draw.out(expected.shape, draw.any_dtype() if name == "copy" else expected.dtype)
        named = {} if OPS[op].in_place else {"out": out}
        if name != "copy" and out is not None and not torch.can_cast(expected.dtype, out.dtype):
            with pytest.raises(OperandError, match="cannot hold"):
                getattr(library, op)(*arguments, **named)
            continue
        found = getattr(library, op)(*arguments, **named)
        assert out is None or found is out
        exact = with_torch(name, [widened(x) if name not in EXACT else x for x in given])
        if name == "copy" and not (found.is_floating_point() or found.is_complex()):
            # A float outside an integer dtype's range converts to no value in particular.
            fits = expected.cdouble().abs() < 2**31
            found, expected = (
                x[fits | (found.dtype == torch.bool)] for x in (found.cpu(), expected)
            )
        with warnings.catch_warnings(action="ignore"):
            expected = expected.to(found.dtype)
        scale = None
        if name == "gelu":  # PyTorch's own 1 + erf(x) cancels for negative x.
            scale = widened(given[0]).abs()
        assert_as_good(found, expected, widened(exact), 0 if name in EXACT else 2, scale)
        compared += 1
    assert compared


@pytest.mark.parametrize("op", [name for name, op in OPS.items() if op.family == "reduction"])
def test_reductions(library, op):
    compared = 0
    for seed in seeds(library, op):
        draw = Maths(seed, library.device)
        shape, rng = draw.any_shape(), draw.rng
        if op in EXACT and draw.dtype.is_complex:
            continue
        input = draw.values(shape, draw.dtype, special=op != "prod")
        if op == "prod" and (input.is_floating_point() or input.is_complex()):
            input = draw.laid_out(1 + input.cpu() / 4096)
        axes = rng.sample(range(len(shape)), rng.randint(0, len(shape)))
        dim = rng.choice([None, axes, axes, axes[0] - len(shape) if axes else None])
        axes, keepdim = (
            [dim] if isinstance(dim, int) else dim or [*range(len(shape))],
            rng.random() < 0.5,
        )

        def reference(x, op=op, axes=axes, keepdim=keepdim):
            if op != "prod":
                return getattr(torch, op)(x, axes, keepdim=keepdim)
            wide = widened(x)
            for axis in sorted(axes, reverse=True):
                wide = wide.prod(axis, keepdim=keepdim)
            return wide.to(x.sum().dtype)

        try:
            expected = reference(on_cpu(input))
        except (IndexError, RuntimeError):
            with pytest.raises(OperandError):
                getattr(library, op)(input, dim, keepdim=keepdim)
            continue
        out = draw.out(expected.shape, expected.dtype) if rng.random() < 0.5 else None
        found = getattr(library, op)(input, dim, keepdim=keepdim, out=out)
        assert out is None or found is out
        exact, count = reference(widened(on_cpu(input))), input.numel() // max(found.numel(), 1)
        if op in ("sum", "mean") and (wide := widened(on_cpu(input))).dtype != input.dtype:
            size = reference(wide.abs())
            # Whether 3e38 twice overflows on the way depends on the order.
            telling = ~(size * (count if op == "mean" else 1) > 3.3e38) | ~size.isfinite()
            if (wide.abs().nan_to_num(0, 0) > 1e38).any():
                telling &= size.isfinite() | size.isnan()
            found, expected, exact, size = (
                x[telling] for x in (found.cpu(), expected, exact, size)
            )
            assert_as_good(found, expected, exact, 2, size)
        elif op in ("sum", "mean"):
            size = reference(on_cpu(input).abs()) if input.dtype != torch.bool else None
            assert_as_good(found, expected, exact, 16, size)
        else:
            narrow = expected.element_size() == 2
            assert_as_good(found, expected, exact, 0 if op in EXACT else 2 if narrow else 2 + count)
        compared += 1
    assert compared


def test_bags(library):
    for seed in seeds(library, "bags") + seeds(library, "more bags"):
        draw = Maths(seed, library.device)
        rng, dtype = draw.rng, torch_dtype(draw.rng.choice(["f16", "bf16", "f32", "f64"]))
        rows, width = rng.choice([1, 7, 300]), rng.choice([1, 3, 16, 70, 600])
        bags, entries = rng.choice([1, 2, 50]), rng.choice([1, 2, 9, 40])
        mode, offsets, shape = rng.choice(["sum", "mean", "max"]), None, [bags, entries]
        if rng.random() < 0.6:
            shape = [rng.choice([0, 1, entries, bags * entries])]
            starts = [0, *sorted(rng.choices(range(shape[0] + 1), k=bags - 1))]
            kind = rng.choice([torch.int32, torch.int64])
            offsets = draw.laid_out(torch.tensor(starts, dtype=kind), may_expand=False)
        table = draw.values([rows, width], dtype, special=False)
        index = draw.laid_out(
            torch.randint(rows, shape, dtype=rng.choice([torch.int32, torch.int64]))
        )
        weights = (
            draw.values(shape, dtype, special=False)
            if mode == "sum" and rng.random() < 0.5
            else None
        )

        def reference(change, given=(index, table, offsets, weights), mode=mode):
            index, table, offsets, weights = (x if x is None else change(on_cpu(x)) for x in given)
            offsets = offsets if offsets is None else offsets.long()
            return F.embedding_bag(
                index.long(), table, offsets, mode=mode, per_sample_weights=weights
            )

        exact, size = reference(widened), reference(lambda x: widened(x).abs())
        out = draw.out(exact.shape, dtype) if rng.random() < 0.5 else None
        found = library.embedding_bag(table, index, offsets, mode, weights=weights, out=out)
        assert_as_good(found, exact.to(dtype), exact, 2 if found.element_size() == 2 else 8, size)


def test_a_number_is_not_rounded_to_16_bits_first(library):
    small = torch.full((3,), 0.01, dtype=torch.float16, device=library.device)
    assert library.mul(small, 65536.0).tolist() == [655.5] * 3


def test_a_nan_stays_one_in_16_bits(library):
    bits = torch.tensor([0x7F800001, 0x7FFFFFFF, -1, 0x7F80FFFF] * 9, dtype=torch.int32)
    for dtype in (torch.float16, torch.bfloat16):
        out = torch.zeros(36, dtype=dtype, device=library.device)
        assert library.copy(bits.view(torch.float32).to(library.device), out=out).isnan().all()


def test_overlap_is_judged_in_bytes(library):
    wide = torch.arange(64.0, device=library.device)
    for narrow in (wide.view(torch.float16)[:64], wide.view(torch.float16)[64:]):
        with pytest.raises(OperandError, match="shares memory"):
            library.copy(wide, out=narrow)


@pytest.mark.parametrize("starts", [[1, 2], [0, 3, 2], [0, 5], [0, -1]])
def test_offsets_must_rise_from_zero(library, starts):
    if library.device != "cpu":
        pytest.skip("on a GPU a bad index ends the process")
    with pytest.raises(IndexError):
        library.embedding_bag(
            torch.ones(3, 2), torch.zeros(4, dtype=torch.long), torch.tensor(starts)
        )
