"""A backend of Triton kernels: functions with the ops' names, which write into `out`."""

import triton
import triton.language as tl

DEVICES = ("cuda",)
ROWS, COLUMNS = 32, 64


@triton.jit
def multiply(lhs, rhs, out, shape, strides, rows: tl.constexpr, columns: tl.constexpr):
    row = (tl.program_id(0) * rows + tl.arange(0, rows))[:, None].to(tl.int64)
    column = (tl.program_id(1) * columns + tl.arange(0, columns))[None, :].to(tl.int64)
    inside = (row < shape[0]) & (column < shape[1])
    a = tl.load(lhs + row * strides[0] + column * strides[1], inside)
    b = tl.load(rhs + row * strides[2] + column * strides[3], inside)
    tl.store(out + row * strides[4] + column * strides[5], a * b, inside)


def mul(lhs, rhs, *, out):
    if out.ndim != 2 or out.is_complex():
        raise NotImplementedError("only real matrices")
    lhs, rhs = lhs.expand_as(out), rhs.expand_as(out)
    grid = triton.cdiv(out.shape[0], ROWS), triton.cdiv(out.shape[1], COLUMNS)
    strides = (*lhs.stride(), *rhs.stride(), *out.stride())
    multiply[grid](lhs, rhs, out, tuple(out.shape), strides, ROWS, COLUMNS)
