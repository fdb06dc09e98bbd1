"""The published `strided-kernel` crate, for the ops that it has a like-for-like form of.

Those are its broadcast product, its gather plan and its scatter plan, which copies and then adds.
Its plans clamp an index that is out of range, where PyTorch raises.
"""

from collections.abc import Callable
from functools import cache, partial

from torch import Tensor

from runners import _native
from runners.kernels.dispatch import Kernels
from runners.ops import OPS
from runners.ops.layout import Layout
from runners.ops.program import Program
from runners.ops.rules import strides_over
from runners.ops.selections import at_least_1d, axis_of

set_num_threads = _native.set_num_threads


def _layouts(program: Program) -> list[Layout]:
    if any(slot.conj or slot.neg or not slot.numel for slot in program.slots):
        raise NotImplementedError("only non-empty operands without lazy sign changes are wired")
    return list(program.slots)


def _compile_mul(program: Program) -> _native.Kernel:
    layouts = _layouts(program)
    shape = layouts[-1].shape
    return _native.peer_mul(
        [each._replace(shape=shape, strides=strides_over(each, len(shape))) for each in layouts]
    )


def _compile_indexed(
    plan: Callable[[int, list[Layout]], _native.Kernel], dim: int, program: Program
) -> _native.Kernel:
    layouts = _layouts(program)
    return plan(axis_of(layouts[0], dim), [at_least_1d(layout) for layout in layouts])


@cache
def _along(op: str, dim: int) -> Callable[..., Tensor]:
    plan = _native.peer_gather if OPS[op].family == "read" else _native.peer_scatter
    return Kernels(partial(_compile_indexed, plan, dim), "cpu").function(OPS[op])


mul = Kernels(_compile_mul, "cpu").function(OPS["mul"])
embedding = _along("embedding", 0)


def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _along("index_select", dim)(input, dim, index, out=out)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    return _along("index_add", dim)(input, dim, index, source, out=out)
