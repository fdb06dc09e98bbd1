# mypy: disable-error-code="untyped-decorator"
"""The GPU's limit: a kernel that reads one buffer and writes another, and does nothing else."""

import torch
import triton
import triton.language as tl

VARIANTS = ((1024, 4), (2048, 8), (4096, 8))
"""(words a program, warps). Which is quickest depends on the size and on the share of writes."""


def words(size: int) -> int:
    """32-bit words that hold `size` bytes, in multiples of 16 so that every access is a vector."""
    return int(16 * max(triton.cdiv(size, 64), 1))


def stream(source: torch.Tensor, target: torch.Tensor, block: int, warps: int) -> None:
    """Reads all of `source` and writes all of `target`, each program an even share of both."""
    reads, writes = source.numel(), target.numel()
    programs = triton.cdiv(max(reads, writes), block)
    # Shares are whole 128-byte lines, so that no two programs split one.
    read_lines, write_lines = triton.cdiv(reads, 32), triton.cdiv(writes, 32)
    _stream[(programs,)](
        source,
        target,
        reads,
        writes,
        triton.cdiv(read_lines << 32, programs),
        triton.cdiv(write_lines << 32, programs),
        block=block,
        num_warps=warps,
        enable_fp_fusion=False,  # unset, it draws a warning about a changing default
    )


@triton.jit
def _share(size: tl.tensor, rate: tl.tensor, block: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's words and their mask. `rate` is lines a program, in 32.32 fixed point."""
    program = tl.program_id(0).to(tl.int64)
    offsets = (program * rate >> 32) * 32 + tl.arange(0, block)
    return offsets, (offsets < ((program + 1) * rate >> 32) * 32) & (offsets < size)


@triton.jit(do_not_specialize=["read_rate", "write_rate"])
def _stream(
    source: tl.tensor,
    target: tl.tensor,
    reads: tl.tensor,
    writes: tl.tensor,
    read_rate: tl.tensor,
    write_rate: tl.tensor,
    block: tl.constexpr,
) -> None:
    offsets, mask = _share(reads, read_rate, block)
    # Volatile, or the compiler could drop the loads of lanes that store nothing.
    values = tl.load(source + offsets, mask, other=1, volatile=True)
    offsets, mask = _share(writes, write_rate, block)
    tl.store(target + offsets, values, mask)
