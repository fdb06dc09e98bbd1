# mypy: ignore-errors
"""Device code for the primitives of `runners.ops.expression` that work point by point."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import triton
import triton.language as tl
from triton.language.extra.cuda import libdevice

from runners.kernels.triton.arithmetic import combined, negated, product, widen
from runners.kernels.triton.parameters import INTERPRETED
from runners.ops.layout import DTYPES

if INTERPRETED:
    from triton.runtime.interpreter import interpreter_builder

    def _by_numpy(function, *parts):
        apply = interpreter_builder.binary_op if parts[1:] else interpreter_builder.unary_op
        return tl.tensor(apply(*(part.handle for part in parts), function), parts[0].type)

    # The interpreter has no libdevice.
    _STAND_INS = {name: getattr(np, name) for name in ("exp", "tanh", "sinh", "cosh", "hypot")}
    libdevice = SimpleNamespace(**{name: partial(_by_numpy, f) for name, f in _STAND_INS.items()})

# From here on the real part of a complex tanh rounds to 1, and sinh squared would soon overflow.
_SATURATED = tl.constexpr(22.0)


@triton.constexpr_function
def is_complex(dtype):
    return DTYPES[dtype].kind == "complex"


@triton.constexpr_function
def part_type(dtype):
    floats = {"f16": tl.float16, "bf16": tl.bfloat16, "f32": tl.float32, "f64": tl.float64}
    others = {"c64": tl.float32, "c128": tl.float64, "i32": tl.int32, "i64": tl.int64}
    return {**floats, **others, "u8": tl.uint8, "bool": tl.int1}[dtype]


@triton.jit
def cast(value, dtype: tl.constexpr):
    element: tl.constexpr = part_type(dtype)
    real = value[0]
    if dtype == "bool":
        real = (widen(real) != 0) | (widen(value[len(value) - 1]) != 0)
    elif dtype == "u8" and real.dtype.is_floating():
        real = widen(real).to(tl.int64).to(element)
    elif real.dtype != element:
        real = widen(real)
        real = (real.to(tl.float32) if element.primitive_bitwidth == 16 else real).to(element)
    if not is_complex(dtype):
        result = (real,)
    elif len(value) == 2:
        result = (real, value[1].to(element))
    else:
        result = (real, tl.zeros(real.shape, element))
    return result


@triton.jit
def binary(op: tl.constexpr, a, b, rough: tl.constexpr):
    x, y = widen(a[0]), widen(b[0])
    if op == "add" or op == "mul":
        result = combined(a, b, op)
    elif op == "sub":
        result = (x - y, a[1] - b[1]) if len(a) == 2 else (x - y,)
    elif op == "div" and len(a) == 2:
        result = [part.to(x.dtype) for part in _complex_quotient(_double(a), _double(b))]
    elif op == "div":
        result = (_quotient(x, y, rough),)
    elif op == "maximum":
        result = (tl.maximum(x, y, tl.PropagateNan.ALL),)
    elif op == "minimum":
        result = (tl.minimum(x, y, tl.PropagateNan.ALL),)
    elif op == "lt":
        result = (x < y,)
    elif op == "le":
        result = (x <= y,)
    else:
        same = (x == y) & (a[1] == b[1]) if len(a) == 2 else x == y
        result = (same if op == "eq" else ~same,)
    return result


@triton.jit
def unary(op: tl.constexpr, value, rough: tl.constexpr):
    x = widen(value[0])
    if op == "neg":
        result = [negated(part) for part in value]
    elif len(value) == 1:
        result = (_real(op, x, rough),)
    elif op == "conj":
        result = (x, negated(value[1]))
    elif op == "abs":
        result = (libdevice.hypot(x, value[1]),)
    else:
        # In f64, c64 needs no care for its last bits or its range.
        result = [part.to(x.dtype) for part in _complex(op, _double(value))]
    return result


@triton.jit
def _quotient(x, y, rough: tl.constexpr):
    x, y = tl.broadcast(x, y)
    # Triton's own division of f32 is off by up to 2 ulps.
    return x / y if rough or x.dtype == tl.float64 else tl.div_rn(x, y)


@triton.jit
def _exp(x, rough: tl.constexpr):
    # Triton's own rounds x / log(2), and so loses up to 6 bits.
    return tl.exp(x) if rough else libdevice.exp(x)


@triton.jit
def _real(op: tl.constexpr, x, rough: tl.constexpr):
    if op == "abs":
        result = tl.abs(x)
    elif op == "exp":
        result = _exp(x, rough)
    elif op == "sqrt":
        result = tl.sqrt(x) if x.dtype == tl.float64 else tl.sqrt_rn(x)
    elif op == "rsqrt":
        result = tl.rsqrt(x)
    elif op == "tanh":
        result = libdevice.tanh(x)
    elif op == "sigmoid":
        result = _quotient(tl.full(x.shape, 1, x.dtype), 1 + _exp(negated(x), rough), rough)
    elif op == "silu":
        result = _quotient(x, 1 + _exp(negated(x), rough), rough)
    elif op == "log":
        result = tl.log(x)
    elif op == "erf":
        result = tl.erf(x)
    elif op == "gelu" and rough:
        tail = _normal_tail(tl.abs(x))
        result = x * tl.where(x < 0, tail, 1 - tail)
    elif op == "gelu":
        result = x * 0.5 * (1 + tl.erf(x * tl.full((), 0.5**0.5, x.dtype)))
    else:
        tl.static_assert(op == "conj")
        result = x
    return result


@triton.jit
def _normal_tail(x):
    """The chance that a normal variable exceeds x >= 0, within 8e-6 of itself, in a third of the
    instructions of `erf`. The polynomial interpolates its log2 at the Chebyshev points of 0 to 6.
    Beyond, it is 0, as PyTorch's `1 + erf` is."""
    power = tl.fma(x, -1.9914371e-06, 6.48790592e-05)
    power = tl.fma(power, x, -0.000957602984)
    power = tl.fma(power, x, 0.00861921627)
    power = tl.fma(power, x, -0.0541966446)
    power = tl.fma(power, x, -0.458222389)
    power = tl.fma(power, x, -1.15134549)
    power = tl.fma(power, x, -0.999989092)
    return tl.where(x > 6, 0, tl.exp2(power))


@triton.jit
def _double(value):
    return [part.to(tl.float64) for part in value]


@triton.jit
def _complex(op: tl.constexpr, z):
    one = (tl.full(z[0].shape, 1, tl.float64), tl.zeros(z[0].shape, tl.float64))
    if op == "exp":
        result = _complex_exp(z[0], z[1])
    elif op == "sqrt":
        result = _complex_sqrt(z[0], z[1])
    elif op == "rsqrt":
        result = _complex_quotient(one, _complex_sqrt(z[0], z[1]))
    elif op == "tanh":
        result = _complex_tanh(z[0], z[1])
    else:
        tl.static_assert(op == "sigmoid" or op == "silu")
        real, imaginary = _complex_exp(negated(z[0]), negated(z[1]))
        result = _complex_quotient(z if op == "silu" else one, (1 + real, imaginary))
    return result


@triton.jit
def _complex_quotient(z, w):
    """Smith's method: w is scaled by its larger part, so no square overflows."""
    steep = tl.abs(w[0]) < tl.abs(w[1])
    large, small = tl.where(steep, w[1], w[0]), tl.where(steep, w[0], w[1])
    ratio = tl.where(small == 0, 0, small / large)
    scale = large + small * ratio
    one = tl.full(ratio.shape, 1, tl.float64)
    real, imaginary = product(
        z, (tl.where(steep, ratio, one), negated(tl.where(steep, one, ratio)))
    )
    return real / scale, imaginary / scale


@triton.jit
def _complex_exp(x, y):
    size = libdevice.exp(x)
    return size * tl.cos(y), tl.where(y == 0, y, size * tl.sin(y))


@triton.jit
def _with_sign(size, of):
    return tl.where(of.to(tl.int64, bitcast=True) < 0, negated(size), size)


@triton.jit
def _complex_sqrt(x, y):
    # The larger part of the root is found first, with nothing to cancel.
    large = tl.sqrt(tl.abs(x) * 0.5 + libdevice.hypot(x * 0.5, y * 0.5))
    small = tl.where(y == 0, 0, tl.abs(y) / (2 * large))
    return tl.where(x < 0, small, large), _with_sign(tl.where(x < 0, large, small), y)


@triton.jit
def _complex_tanh(x, y):
    sinh, sin, cos = libdevice.sinh(x), tl.sin(y), tl.cos(y)
    scale, saturated = sinh * sinh + cos * cos, tl.abs(x) > _SATURATED
    unit = _with_sign(tl.full(x.shape, 1, tl.float64), x)
    return tl.where(saturated, unit, sinh * libdevice.cosh(x) / scale), sin * cos / scale
