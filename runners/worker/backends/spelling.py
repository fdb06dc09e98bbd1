"""A peer's op as the call that its users would write for given operands, chosen before timing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from runners.kernels.tensors import torch_dtype
from runners.ops import Op
from runners.ops.layout import Number
from runners.worker.operands import Backwards


class Returning(partial[Any]):
    """A call that gives a new result although there is an `out`, because that is quickest."""


class Spelled:
    def __init__(self, spell: Callable[..., partial[Any]]) -> None:
        self.spell = spell
        """Takes the op's arguments, and gives the call."""

    def bind(self, *by_position: Any, **named: Any) -> Callable[[], Any]:
        """The call, with its result in `out` if there is one."""
        call, out = self.spell(*by_position, **named), named.get("out")
        if not isinstance(call, Returning) or out is None:
            return call
        return lambda: out.copy_(torch.as_tensor(call()).view(out.shape))

    def __call__(self, *by_position: Any, **named: Any) -> Any:
        return self.bind(*by_position, **named)()


def promoted(*operands: Tensor | Backwards | complex, floats: bool = False) -> torch.dtype:
    """The dtype in which PyTorch works on one or two operands. With `floats`, it is no integer."""
    plain: Any = [each.tensor if isinstance(each, Backwards) else each for each in operands]
    dtype = torch.result_type(plain[0], plain[-1])
    is_exact = not (dtype.is_floating_point or dtype.is_complex)
    return torch_dtype("f32") if floats and is_exact else dtype


def as_tensor(number: complex, dtype: torch.dtype) -> Tensor:
    """Converted as an op would, so that it may wrap or become infinite."""
    return torch.tensor(number, dtype=torch_dtype(Number.of(number).dtype)).to(dtype)


def numbers_as_tensors(op: Op, arguments: dict[str, Any]) -> dict[str, Any]:
    """Each gets the dtype of the arithmetic, which is f32 beside 16-bit floats."""
    numbers = [n for n in op.having("operand") if isinstance(arguments[n], int | float | complex)]
    if not numbers:
        return arguments
    dtype = promoted(arguments["lhs"], arguments["rhs"])
    if dtype in (torch.float16, torch.bfloat16) and op.name != "where":
        dtype = torch.float32
    return arguments | {name: as_tensor(arguments[name], dtype) for name in numbers}
