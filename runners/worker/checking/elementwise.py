"""What an elementwise op must produce, and what else is legal.

A sum, a product, a choice or a cast is rounded once, so it has one right answer. A quotient, a
complex product or a function such as `exp` may be a few roundings from the exact value. Being
closer to that than the reference is, or giving what PyTorch gives, is always legal.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from runners.kernels.tensors import dtype_name, torch_dtype
from runners.ops import OPS
from runners.ops.layout import DTYPES
from runners.ops.op import Arguments
from runners.worker.backends import torch_eager
from runners.worker.case import Case
from runners.worker.checking.arrays import (
    DIGITS,
    HALVES,
    ROUNDINGS,
    Array,
    Key,
    Legality,
    Stored,
    alike,
    assign,
    cast,
    exactly,
    is_inexact,
    least_normal,
    narrow,
    precise,
    storage_dtype,
    unit,
    widen,
)

CURVE_ROUNDINGS = 16
"""For `exp` and its kin, in the argument and in the result: twice what a GPU's own instructions
need. A polynomial that is good to five digits is ten times further off."""

LAST_PLACES = 2
"""What such a function may lose in a 16-bit dtype, where libraries round more than once."""

_STEP = 2.0**-20
"""For the slope of a function. It is far above f64's rounding, and far below any curvature."""


class Function(NamedTuple):
    apply: Callable[..., Array]
    roundings: int = 0
    """How far from the exact value a real result may be, if it is not rounded once."""
    signed: bool = True
    """Whether a zero has a right sign."""
    careful: Callable[..., Array] | None = None
    """Gives the true value where `apply`, like PyTorch, overflows on the way to it."""


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(x: Array) -> Array:
    tail = torch.special.erfc(torch.as_tensor(x * -(0.5**0.5)))  # NumPy has none
    return np.asarray(x / 2 * tail.numpy())


def _quotient(x: Array, y: Array) -> Array:
    """Complex division goes by the divisor's reciprocal, which a subnormal one does not have."""
    return np.where(abs(y) < 2.0**-1000, (x * 2.0**100) / (y * 2.0**100), x / y)


ELEMENTWISE = {
    "copy": Function(np.asarray),
    "add": Function(np.add),
    "sub": Function(np.subtract),
    "mul": Function(np.multiply),
    "div": Function(np.divide, ROUNDINGS, careful=_quotient),
    "maximum": Function(np.maximum, signed=False),
    "minimum": Function(np.minimum, signed=False),
    "neg": Function(np.negative),
    "abs": Function(np.abs),
    "conj": Function(np.conjugate),
    "relu": Function(lambda x: np.maximum(x, 0), signed=False),
    "where": Function(np.where),
    "sqrt": Function(np.sqrt, ROUNDINGS),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), CURVE_ROUNDINGS),
    "exp": Function(np.exp, CURVE_ROUNDINGS),
    "tanh": Function(np.tanh, CURVE_ROUNDINGS),
    "sigmoid": Function(_sigmoid, CURVE_ROUNDINGS),
    "silu": Function(lambda x: x * _sigmoid(x), CURVE_ROUNDINGS),
    "gelu": Function(_gelu, CURVE_ROUNDINGS),
}
_MOVES = ("copy", "neg", "conj", "where")
"""Those that do no arithmetic, even on complex numbers."""


def _nearly(got: Array, expected: Array, dtype: str) -> Array:
    bound = ROUNDINGS * unit(dtype) * np.maximum(abs(expected), least_normal(dtype))
    # Which part of a complex infinity turns NaN depends on the formula.
    return np.where(np.isfinite(expected), abs(got - expected) <= bound, ~np.isfinite(got))


class ElementwiseReference:
    """`original` gives the elements that the target had before the op."""

    def __init__(
        self, case: Case, arguments: Arguments, original: Callable[[Array], Array]
    ) -> None:
        op = self._op = OPS[case.op]
        self._name, self._original = op.name.removesuffix("_"), original
        self._function = ELEMENTWISE[self._name]
        self._target: Stored = arguments[op.target]
        self._inputs = {name: arguments[name] for name in op.having("condition", "data", "operand")}
        shape = self._target.operand.layout.shape
        self._views = {
            name: np.broadcast_to(each.view, shape)
            for name, each in self._inputs.items()
            if isinstance(each, Stored)
        }

    @cached_property
    def _common(self) -> str:
        """The dtype in which PyTorch says that the op works."""
        operands = [
            torch.empty([1] * bool(each.view.ndim), dtype=torch_dtype(each.dtype))
            if isinstance(each, Stored)
            else each
            for name, each in self._inputs.items()
            if name != "condition"
        ]
        dtype = torch.result_type(operands[0], operands[-1])
        name = dtype_name(torch.empty(0, dtype=dtype), "result", is_index=False)
        return "f32" if self._function.roundings and not is_inexact(name) else name

    def _widened(self, stored: dict[str, Array]) -> dict[str, Array]:
        return {
            name: widen(stored[name], each.dtype) if name in stored else np.asarray(each)
            for name, each in self._inputs.items()
        }

    def values(self, key: Key) -> Array:
        common, operands = self._common, []
        for name, value in self._widened({n: v[key] for n, v in self._views.items()}).items():
            each = self._inputs[name]
            if name != "condition":
                # A number keeps its range and digits beside 16-bit floats.
                single = not (isinstance(each, Stored) and each.view.ndim)
                value = cast(value, "f32" if single and common in HALVES else common)
            operands.append(precise(value) if self._function.roundings else value)
        result = np.asarray(self._function.apply(*operands))
        if self._target.dtype != common:
            result = cast(result, common)
        return narrow(result, self._target.dtype)

    def write(self, target: Stored, keys: Sequence[Key]) -> None:
        assign(target, keys, self.values)

    def legality(self, offsets: Array, device: str) -> Legality:
        def legal(got: Array, expected: Array) -> Array:
            found = alike(got, expected, self._function.signed)
            if np.iscomplexobj(got) and self._name in ("add", "sub", "mul"):
                found |= _nearly(got, expected, self._target.dtype)
            if len(at := np.flatnonzero(~found)):
                found[at] = self._is_legal_too(offsets[at], got[at], expected[at], device)
            return found

        return legal

    def _is_legal_too(self, offsets: Array, got: Array, expected: Array, device: str) -> Array:
        """Goes back to the inputs of elements that are not what was expected."""
        inside, points = self._target.points(offsets)
        stored = {
            name: self._original(offsets) if name == self._op.target else np.ravel(view[points])
            for name, view in self._views.items()
        }
        found = self._near(got, expected, self._widened(stored), device)
        if not found.all():
            rest = {name: values[~found] for name, values in stored.items()}
            found[~found] = exactly(got[~found], self._pytorch(rest, device))
        return np.asarray(found & inside)

    def _near(self, got: Array, expected: Array, inputs: dict[str, Array], device: str) -> Array:
        common, dtype, roundings = self._common, self._target.dtype, self._function.roundings
        operands = [precise(value) for value in inputs.values()]
        if not is_inexact(dtype):
            if not is_inexact(common) or dtype == "bool":
                return np.zeros(len(got), bool)
            # No value is right for a float that the integer cannot hold.
            limits, whole = np.iinfo(storage_dtype(dtype)), np.trunc(operands[0].real)
            return np.asarray(~((whole >= limits.min) & (whole < limits.max + 1.0)))
        is_complex = DTYPES[common].kind == "complex" and self._name not in _MOVES
        if not (roundings or is_complex or self._rounds_twice):
            return np.zeros(len(got), bool)
        exact = (self._function.careful or self._function.apply)(*operands)
        exact = exact if np.iscomplexobj(got) else exact.real
        size, held = abs(exact), "f32" if common in HALVES or not is_inexact(common) else common
        if roundings == CURVE_ROUNDINGS:
            (x,) = operands
            slope = abs(self._function.apply(x * (1 + _STEP)) - exact) / _STEP
            # PyTorch takes gelu from 1 + erf, whose error does not shrink with the result.
            size = size + np.nan_to_num(slope, posinf=0) + abs(x) * (self._name == "gelu")
            slack = roundings * unit(held) * size + LAST_PLACES * 2 * unit(common) * abs(exact)
            # Where `exp` overflows or underflows on the way, a tiny result is 0.
            slack += least_normal(held) * np.fmin(1 + abs(x), 2**10) + self._least(common)
        else:
            slack = ROUNDINGS * unit(held) * size + self._least(held) * 2 * is_complex
            slack *= 2 if is_complex and roundings else 1
            if is_complex and self._name == "div":  # subnormal operands have few digits to work in
                slack += ROUNDINGS * self._least(held) / abs(operands[1]) * (1 + size)
        # The reference's own distance is that of rounding to the dtype.
        slack += np.where(np.isfinite(expected), abs(expected - exact), unit(dtype) * size)
        near = (abs(got - exact) <= slack) & np.isfinite(exact)
        if not (roundings or is_complex):
            return np.asarray(near & (got != expected))
        if is_complex:
            near |= ~np.isfinite(expected) & ~np.isfinite(got)
        for value in operands if roundings else ():
            if is_complex or self._name in ("silu", "gelu"):  # formulas give a limit, or NaN
                near |= np.isinf(value)
            if device == "cuda":  # whose quick instructions flush subnormals
                near |= (abs(value) < least_normal(held)) | (abs(exact) < least_normal(held))
        return np.asarray(near)

    @cached_property
    def _rounds_twice(self) -> bool:
        """Whether an operand or the result is rounded on the way, which a backend may skip."""
        dtypes = {getattr(v, "dtype", None) for n, v in self._inputs.items() if n != "condition"}
        if self._name == "copy":
            return self._target.dtype in HALVES and DIGITS[self._common] > DIGITS["f32"]
        return dtypes != {self._target.dtype}

    @staticmethod
    def _least(dtype: str) -> float:
        return 2 * unit(dtype) * least_normal(dtype)

    def _pytorch(self, stored: dict[str, Array], device: str) -> Array:
        """What PyTorch makes of these elements. On the CPU it rounds a number before it adds."""

        def tensor(values: Array, dtype: str) -> torch.Tensor:
            raw = torch.from_numpy(np.ascontiguousarray(values).view(np.uint8))
            return raw.view(torch_dtype(dtype)).to(device, copy=True)

        count, dtype = len(next(iter(stored.values()))), self._target.dtype
        arguments: dict[str, Any] = dict(self._inputs)
        for name, values in stored.items():
            found = tensor(values, arguments[name].dtype)
            arguments[name] = found if arguments[name].view.ndim else found[0]
        shape = torch.broadcast_shapes(*(arguments[name].shape for name in stored))
        if not self._op.in_place:
            arguments["out"] = torch.empty(shape, dtype=torch_dtype(dtype), device=device)
        by_position, named = self._op.split(arguments)
        getattr(torch_eager, self._op.name)(*by_position, **named)
        raw = arguments[self._op.target].reshape(-1).cpu().view(torch.uint8).numpy()
        return np.broadcast_to(widen(raw.view(storage_dtype(dtype)), dtype), count)
