"""Random calls, valid or not, give what PyTorch gives on the CPU."""

import random
from math import prod

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from runners.ops import OPS, OperandError
from tests.kernels.drawing import Drawing


class Calls(Drawing):
    def __init__(self, rng, device):
        super().__init__(rng, device)
        self.may_break = rng.random() < 0.3

    def spoilt(self, shape):
        if self.may_break and self.rng.random() < 0.3:
            return self.rng.choice([[*shape, 2], shape[1:], [n + 1 for n in shape]])
        return shape

    def data(self, shape, may_expand=True):
        # Sums and products of these are exact in every dtype, in any order.
        real, imaginary = torch.randint(-1, 2, (2, *shape))
        values = real + 1j * imaginary * (real == 0) if self.dtype.is_complex else real
        return self.laid_out(values.to(self.dtype), may_expand)

    def index(self, shape, high, wraps=False, distinct_along=None):
        values = torch.randint(-high if wraps else 0, max(high, 1), shape)
        if distinct_along is not None and values.numel():
            values = torch.rand(shape).argsort(distinct_along)
        # On a GPU a bad index ends the process.
        if self.may_break and self.device == "cpu" and values.numel() and self.rng.random() < 0.3:
            values.view(-1)[self.rng.randrange(values.numel())] = self.rng.choice([high, ~high])
        dtype = self.rng.choice([torch.int32, torch.int64])
        return self.laid_out(values.to(dtype), may_expand=distinct_along is None)

    def arguments(self, op):
        rng, name = self.rng, op.rstrip("_")
        shape = self.shape(least=name in ("embedding", "index", "index_put"))
        if name == "mul":
            shapes = ([rng.choice([n, n, 1]) for n in shape[rng.randint(0, 1) :]] for _ in "ab")
            return [self.data(self.spoilt(each)) for each in shapes]
        if name == "embedding":
            shape = self.spoilt([shape[0], 5])
        input = self.data(shape, may_expand=not op.endswith("_"))
        if name in ("take", "embedding"):
            high = prod(shape if name == "take" else shape[:1])
            return [input, self.index(self.shape(), high, wraps=name == "take")]
        if name in ("index", "index_put"):
            return self.advanced(name, input)

        axes = shape or [1]
        dim = rng.randrange(-len(axes), len(axes))
        high, plain = axes[dim], name in ("index_copy", "scatter")
        picked = list(axes) if name.startswith("index") else [rng.randint(0, n) for n in axes]
        picked[dim] = rng.randint(0, high if plain else 9)
        if name.startswith("index"):
            index = self.index([picked[dim]], high, distinct_along=0 if plain else None)
        else:
            index = self.index(picked, high, distinct_along=dim if plain else None)
            picked = [n + rng.randint(0, 1) for n in picked]
        arguments = [input, dim + 9 * (self.may_break and rng.random() < 0.1), index]
        if name not in ("index_select", "gather"):
            arguments.append(self.data(self.spoilt(picked)))
        if name == "scatter_reduce":
            ordered = ["amax", "amin"] * (self.may_break or not self.dtype.is_complex)
            arguments += [
                rng.choice(["sum", "prod", *["mean"] * (self.dtype.itemsize > 1), *ordered]),
                rng.random() < 0.5,
            ]
        return arguments

    def advanced(self, name, input):
        rng = self.rng
        axes = rng.sample(range(input.ndim), rng.randint(1, input.ndim))
        common = [rng.choice([0, 1, 2, 3, 5]) for _ in range(rng.randint(0, 2))]
        indices = [None] * (max(axes) + 1)
        for axis in axes:
            shape = self.spoilt([rng.choice([n, n, 1]) for n in common])
            indices[axis] = self.index(shape, input.shape[axis], wraps=True)
        if name == "index":
            return [input, indices]
        if rng.random() < 0.3:
            return [input, indices, self.data([]), False]
        try:
            picked = torch.ops.aten.index(on_cpu(input), on_cpu(indices)).shape
        except (IndexError, RuntimeError):
            picked = [1]
        return [input, indices, self.data(self.spoilt([rng.choice([n, 1]) for n in picked])), True]


def on_cpu(value):
    if isinstance(value, list):
        return [on_cpu(item) for item in value]
    return value.cpu().contiguous() if isinstance(value, torch.Tensor) else value


def with_torch(op, arguments):
    name, arguments = op.rstrip("_"), on_cpu(arguments)
    for position, parameter in enumerate(OPS[op].parameters):
        if parameter == "index":  # PyTorch takes int32 for only some of the ops.
            arguments[position] = arguments[position].long()
    if name == "scatter_reduce":
        return torch.scatter_reduce(*arguments[:-1], include_self=arguments[-1])
    return getattr(torch.ops.aten, name)(*arguments)


def moves_nothing(op, arguments):
    """Whether no element is selected. PyTorch's checks of such calls differ from op to op."""
    return op != "mul" and any(t.numel() == 0 for t in arguments if isinstance(t, torch.Tensor))


@pytest.mark.parametrize(
    "op", ["mul", *(op.name for op in OPS.values() if op.family in ("read", "write"))]
)
def test_random_calls(ops, op):
    # Each new layout costs Triton a compilation.
    @settings(max_examples=300 if ops.device == "cpu" else 12, derandomize=True, deadline=None)
    @given(st.integers(0, 1 << 60))
    def check(seed):
        calls = Calls(random.Random(seed), ops.device)
        arguments = calls.arguments(op)
        named = dict(zip(OPS[op].parameters, arguments, strict=False))
        before = arguments[0].clone()
        try:
            expected = with_torch(op, arguments)
        except (IndexError, RuntimeError):
            if not moves_nothing(op, arguments):
                with pytest.raises((IndexError, OperandError)):
                    getattr(ops, op)(**named)
                assert torch.equal(arguments[0], before)
            return
        if not OPS[op].in_place and seed % 2:
            named["out"] = calls.laid_out(torch.full_like(expected, 77), may_expand=False)
        try:
            found = getattr(ops, op)(**named)
        except (IndexError, OperandError):
            if moves_nothing(op, arguments) and (calls.may_break or not before.numel()):
                return
            raise
        torch.testing.assert_close(found.cpu(), expected)
        assert found is (arguments[0] if OPS[op].in_place else named.get("out", found))
        assert OPS[op].in_place or torch.equal(arguments[0], before)

    check()
