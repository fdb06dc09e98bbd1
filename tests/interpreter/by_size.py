"""A backend with a kernel for each dtype, so that one worker can show them all on large cases."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICES = ("cuda",)


@triton.jit
def tiles(lhs, rhs, out, rows, columns, stride, masked: tl.constexpr):
    row = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    column = tl.program_id(1) * 256 + tl.arange(0, 256)[None, :]
    at, mask = row * stride + column, (row < rows) & (column < columns) if masked else None
    tl.store(out + at, tl.load(lhs + at, mask) * tl.load(rhs + at, mask), mask)


@triton.jit
def described(lhs, rhs, out):
    at = [tl.program_id(0) * 64, tl.program_id(1) * 256]
    out.store(at, lhs.load(at) * rhs.load(at))


def mul(lhs, rhs, *, out):
    rows, columns = out.shape
    if out.dtype == torch.float16:
        if rows < 32:
            raise NotImplementedError("too few rows")
        grid = triton.cdiv(rows, 64), triton.cdiv(columns, 256)
        described[grid](*(TensorDescriptor.from_tensor(t, [64, 256]) for t in (lhs, rhs, out)))
        return
    rows = min(rows, 1024) if out.dtype == torch.float64 else rows
    columns = min(columns, 1024) if out.dtype == torch.float32 else columns
    grid = triton.cdiv(rows, 64), triton.cdiv(columns, 256)
    tiles[grid](lhs, rhs, out, rows, columns, out.stride(0), out.dtype != torch.int32)
