"""Runs a PyTorch function in another precision, whatever dtypes it asks for."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from runners.kernels.calls import Operator
from runners.kernels.storage import Storage, storage_of, tensors_in
from runners.worker.checking.duplicates import Duplicates

# Operators with jumps, beside those that make integers or booleans of real numbers.
_STEPS = ("floor", "ceil", "round", "trunc", "sign", "sgn", "frac", "remainder", "fmod")


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def recast(dtype: torch.dtype, real: torch.dtype) -> torch.dtype:
    return real.to_complex() if dtype.is_complex else real if dtype.is_floating_point else dtype


class _RecastArguments(TorchFunctionMode):
    """Modules and composite functions compare dtypes before any operator is reached."""

    def __init__(self, convert: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._convert = convert
        self._known: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(Tensor, self._converted, (args, kwargs or {}))
        return func(*args, **kwargs)

    def _converted(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self._known:
            return self._known[id(tensor)][1]
        if (converted := self._convert(tensor)) is not tensor:
            self._known[id(tensor)] = tensor, converted
        return converted


class Recast(TorchDispatchMode):
    """With a `shake`, choices that so small an error could change fall another way, by `seed`."""

    def __init__(self, real: torch.dtype, shake: float = 0.0, seed: int = 0) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._real, self._shake = real, shake
        self._dice = torch.Generator().manual_seed(seed)
        self.coarsest = torch.finfo(torch.float64).eps
        """The largest epsilon of the dtypes that the function would have used."""
        self.chooses = False
        self.has_duplicates = False
        self.duplicates: dict[Storage, Duplicates] = {}
        """Only those that were the last write to their storage."""

    def call(self, fn: Callable[..., Any], args: Sequence[Tensor]) -> Any:
        with self, _RecastArguments(self.converted):
            return fn(*args)

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.ops.aten.view.dtype and args[0].dtype != args[1]:
            raise NotImplementedError("the function reads the bits of its numbers")
        args, kwargs = tree_map(self.converted, (args, kwargs or {}))
        operator = Operator.of(func, args, kwargs)
        if operator.is_view:
            return func(*args, **kwargs)
        result = tree_map_only(Tensor, self.converted, func(*args, **kwargs))
        for tensor in operator.written:
            self.duplicates.pop(storage_of(tensor), None)
        self._note_duplicates(operator, result)
        steps = operator.name in _STEPS
        if not operator.is_dense or not any(t.is_floating_point() for t in operator.read):
            return result
        if not (steps or any(not is_inexact(t.dtype) for t in tensors_in(result))):
            return result
        self.chooses = True
        if not self._shake or operator.written:
            return result
        ranks = torch.Tag.pointwise not in func.tags and operator.name != "_to_copy"
        args, kwargs = tree_map_only(Tensor, lambda t: self._shaken(t, ranks), (args, kwargs))
        other = func(*args, **kwargs)
        # Only the choice is taken: the values that `topk` or `sort` give beside it do not jump.
        return tree_map(lambda a, b: a if is_inexact(a.dtype) and not steps else b, result, other)

    def converted(self, value: Any) -> Any:
        dtype = value.dtype if isinstance(value, Tensor) else value
        if not isinstance(dtype, torch.dtype) or not is_inexact(dtype):
            return value
        self.coarsest = max(self.coarsest, torch.finfo(dtype).eps)
        wanted = recast(dtype, self._real)
        return value.to(wanted) if isinstance(value, Tensor) else wanted

    def _shaken(self, tensor: Tensor, ranks: bool) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        sizes = tensor.abs().nan_to_num(0, 0)
        noise = (torch.rand(tensor.shape, generator=self._dice) * 2 - 1).to(tensor)
        moved = tensor + noise * self._shake * (sizes + sizes.median())
        # A whole number, as in a mask, has no error. But any order of equal ones is legal.
        moved = moved if ranks else moved.where(tensor != tensor.round(), tensor)
        # So is any order of NaNs, and any integer made of one.
        return moved.where(~tensor.isnan(), noise * 1e4)

    def _note_duplicates(self, operator: Operator, result: Any) -> None:
        call = operator.as_call(result, lambda value, like: like.new_full((), value))
        if call is None or call.op.family != "write" or call.op.reduce(call.arguments):
            return
        if any(index.dtype not in (torch.int32, torch.int64) for index in call.indices):
            return
        if found := Duplicates.of(call, result):
            self.has_duplicates, self.duplicates[storage_of(result)] = True, found
            if self._shake:
                result.copy_(result.where(~found.repeated, result == 0))
