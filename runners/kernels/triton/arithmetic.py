# mypy: ignore-errors
"""Device arithmetic on values: tuples of one part, or of a real and an imaginary one."""

import triton
import triton.language as tl


@triton.jit
def widen(part):
    """A part in the type that it is computed in. Until then it may stay in any that holds it."""
    if part.dtype.primitive_bitwidth < 32:
        part = part.to(tl.float32 if part.dtype.is_floating() else tl.int32)
    return part


@triton.jit
def negated(part):
    # Triton's minus is 0 - x, which loses the sign of a zero.
    return widen(part) * -1


@triton.jit
def signed(value, conj: tl.constexpr, neg: tl.constexpr):
    """The value that a conjugate or negative view stands for."""
    if neg and value[0].dtype == tl.uint8:
        value = (0 - value[0],)
    elif neg:
        value = [negated(part) for part in value]
    if conj and len(value) == 2:
        value = (value[0], negated(value[1]))
    return value


@triton.jit
def product(a, b):
    if len(a) == 2:
        result = (a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0])
    else:
        result = (widen(a[0]) * widen(b[0]),)
    return result


@triton.jit
def chosen(condition, a, b):
    if a[0].dtype == b[0].dtype:
        result = (tl.where(condition, a[0], b[0]),)
    else:
        result = (tl.where(condition, widen(a[0]), widen(b[0])),)
    if len(a) == 2:
        result = (result[0], tl.where(condition, a[1], b[1]))
    return result


@triton.jit
def _share(total, count):
    count = tl.maximum(count, 1)
    if total.dtype.is_int():
        share = (total // count - (total % count < 0).to(tl.int64)).to(total.dtype)
    elif total.dtype == tl.float64:
        share = total / count.to(tl.float64)
    else:
        total, count = tl.broadcast(widen(total), count.to(tl.float32))
        share = tl.div_rn(total, count)
    return share


@triton.jit
def replaces(old, new, combine: tl.constexpr):
    """Where `new` takes the place of `old` under `max` or `min`. A NaN wins, and then stays."""
    old, new = widen(old), widen(new)
    better = new > old if combine == "max" else new < old
    return better | ((new != new) & (old == old))


@triton.jit
def combined(old, value, combine: tl.constexpr):
    if combine == "mul":
        result = product(old, value)
    elif combine == "divide":
        result = [_share(part, value[0]) for part in old]
    elif combine == "add":
        result = (widen(old[0]) + widen(value[0]),)
        if len(old) == 2:
            result = (result[0], old[1] + value[1])
    else:
        result = (tl.where(replaces(old[0], value[0], combine), value[0], old[0]),)
    return result
