"""What our kernels would do for an ATen operator, and the program of that."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from runners.kernels.calls import Call, Operator, Scalar
from runners.kernels.tensors import described, layout_of
from runners.ops import OPS
from runners.ops.layout import Layout, Number
from runners.ops.program import Program
from runners.ops.steps import MOVES

_FILLS = {"zero": 0, "zeros": 0, "ones": 1, "full": None, "fill": None, "scalar_tensor": None}
_MAX = 2
"""The mode in which PyTorch's bags drop a NaN that is not their first entry, as ours do not."""


def work_of(operator: Operator, result: Any, scalar: Scalar) -> Call | None:
    """The call that gives `result` as `operator` does, if an op or a move can."""
    name, given, read = operator.name, operator.arguments, operator.read
    if not operator.is_dense or _takes_another_default_dtype(read, result):
        return None
    if name.startswith("clamp_") and _would_wrap(given.get("min", given.get("max")), result):
        return None
    if name.startswith("_embedding_bag") and given.get("mode") == _MAX:
        return None
    if name == "cat":
        return Call(MOVES[name], {"inputs": read, "dim": given.get("dim", 0), "out": result})
    if name == "flip":
        return Call(MOVES[name], {"input": read[0], "dims": given["dims"], "out": result})
    kind = name.removeprefix("new_").removesuffix("_like").removesuffix("_")
    if kind not in _FILLS:
        return operator.as_call(result, scalar)
    if read:
        return Call(OPS["copy"], {"input": read[0], "out": result})
    named = (given.get(name) for name in ("fill_value", "value", "s"))
    return fill(next(value for value in (_FILLS[kind], *named) if value is not None), result)


def fill(value: Any, out: Tensor) -> Call:
    return Call(MOVES["fill"], {"value": value, "out": out})


def program_of(
    work: Call,
    layout: Callable[[str, Tensor, bool], Layout] = lambda n, t, index: layout_of(t, n, index),
    number: Callable[[Any], Number] = Number.of,
) -> Program:
    return work.op.lower(*described(work.op.roles, [*work.arguments.values()], layout, number))


def _would_wrap(bound: Any, result: Tensor) -> bool:
    """Our ops wrap an integer that the dtype cannot hold, as arithmetic does. `clamp` does not."""
    if isinstance(bound, Tensor) or result.dtype not in (torch.uint8, torch.int32):
        return False
    limits = torch.iinfo(result.dtype)
    return not statically_known_true((bound >= limits.min) & (bound <= limits.max))


def _takes_another_default_dtype(operands: list[Tensor], result: Any) -> bool:
    """Our ops make floats of integers in f32, whatever `torch.set_default_dtype` was told."""
    if torch.get_default_dtype() == torch.float32 or not isinstance(result, Tensor):
        return False
    inexact = [t.is_floating_point() or t.is_complex() for t in (result, *operands)]
    return inexact[0] and not all(inexact)
