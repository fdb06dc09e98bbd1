"""The published `strided-kernel` crate, for the ops that it has a like-for-like form of.

Those are its broadcast product, its gather plan, its scatter plan, which copies and then adds, and
its dtype-erased copies, maps and reductions. Its plans clamp an index that is out of range,
where PyTorch raises.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from torch import Tensor

from runners import _native
from runners.kernels.dispatch import Kernels
from runners.ops import OPS, Op
from runners.ops.layout import DTYPES, Layout
from runners.ops.program import Program
from runners.ops.reductions import axes_of
from runners.ops.reversal import on_forward_slots
from runners.ops.rules import strides_over
from runners.ops.selections import at_least_1d, axis_of
from runners.worker.backends.spelling import Spelled, numbers_as_tensors
from runners.worker.operands import Backwards, forward_tensor, layout_with_signs

TAKES_BACKWARDS = True

_ERASED = (
    *("copy", "add", "sub", "mul", "div", "maximum", "minimum", "neg", "abs", "conj"),
    *("exp", "sqrt", "rsqrt", "tanh", "sum", "prod", "amax", "amin"),
)

set_num_threads = _native.set_num_threads


def _layouts(program: Program) -> list[Layout]:
    if any(slot.conj or slot.neg or not slot.numel for slot in program.slots):
        raise NotImplementedError("only non-empty operands without lazy sign changes are wired")
    if any(DTYPES[slot.dtype].size == 1 for slot in program.slots):
        raise NotImplementedError("u8 and bool are not wired")
    return list(program.slots)


def _compile_dense(op: Op, axes: list[int], layouts: list[Layout]) -> _native.Kernel:
    *inputs, out = layouts
    wanted = inputs[0].dtype
    if {each.dtype for each in (*inputs, *[out] * (op.name != "abs"))} != {wanted}:
        raise NotImplementedError("strided-kernel's operands and result have one dtype")
    if op.family == "elementwise":
        rank = len(out.shape)
        inputs = [x._replace(shape=out.shape, strides=strides_over(x, rank)) for x in inputs]
    elif len(out.shape) == len(inputs[0].shape):  # keepdim
        kept = [axis for axis in range(len(out.shape)) if axis not in axes]
        shape, strides = (tuple(each[axis] for axis in kept) for each in (out.shape, out.strides))
        out = out._replace(shape=shape, strides=strides)
    views = [*inputs, out]
    if op.name == "mul" and all(stride >= 0 for view in views for stride in view.strides):
        return _native.peer_mul(views)
    return _native.peer_erased(op.name, axes, [(v.dtype, v.shape, v.strides) for v in views])


def _dense(op: Op, *by_position: Any, **named: Any) -> partial[Tensor]:
    given = op.defaults | dict(zip(op.parameters, by_position, strict=False)) | named
    arguments = numbers_as_tensors(op, {name: given[name] for name in op.parameters})
    operands = {n: each for n, each in arguments.items() if isinstance(each, Tensor | Backwards)}
    layouts = {name: layout_with_signs(each) for name, each in operands.items()}
    program = op.lower(*(arguments | layouts).values())
    axes = axes_of(layouts["input"], arguments["dim"]) if op.family == "reduction" else []
    kernel = _compile_dense(op, axes, _layouts(program))
    run = Kernels(lambda _: kernel, "cpu").bind(on_forward_slots(program))
    return partial(run, *map(forward_tensor, operands.values()))


def _compile_indexed(
    plan: Callable[[int, list[Layout]], _native.Kernel], dim: int, program: Program
) -> _native.Kernel:
    layouts = _layouts(program)
    return plan(axis_of(layouts[0], dim), [at_least_1d(layout) for layout in layouts])


@cache
def _along(op: str, dim: int) -> Callable[..., Tensor]:
    plan = _native.peer_gather if OPS[op].family == "read" else _native.peer_scatter
    return Kernels(partial(_compile_indexed, plan, dim), "cpu").function(OPS[op])


def _indexed(op: Op, *by_position: Any, **named: Any) -> partial[Tensor]:
    if any(isinstance(each, Backwards) for each in (*by_position, *named.values())):
        raise NotImplementedError("negative strides are not wired for the index ops")
    dim = by_position[1] if op.having("dim") else 0
    return partial(_along(op.name, dim), *by_position, **named)


globals().update({name: Spelled(partial(_dense, OPS[name])) for name in _ERASED})
embedding, index_select, index_add = (
    Spelled(partial(_indexed, OPS[name])) for name in ("embedding", "index_select", "index_add")
)
