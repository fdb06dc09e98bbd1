"""Registers the ops with `torch.library`, so that whatever traces or wraps tensors can see them.

An op that can make its result is `torch.ops.stridebench.<library>_<op>`. With `out`, it is that
name with `_into`, and returns nothing; nor does an op that works in place.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from runners.kernels.screening import interceptor, is_overridden, operands, refuse_unsupported
from runners.kernels.tensors import described, dtype_name, torch_dtype
from runners.ops import Op, OperandError
from runners.ops.layout import Layout
from runners.ops.op import Role

Run = Callable[[tuple[Any, ...]], Any]
"""Takes all of an op's arguments, in order."""

_TYPES: dict[Role, str] = {
    "data": "Tensor",
    "operand": "Tensor",
    "condition": "Tensor",
    "weights": "Tensor?",
    "offsets": "Tensor?",
    "dims": "int[1]?",
    "keepdim": "bool",
    "mode": "str",
    "index": "Tensor",
    "indices": "Tensor?[]",
    "dim": "int",
    "flag": "bool",
    "reduce": "str",
}
_LIBRARIES: dict[str, torch.library.Library] = {}
"""A definition lasts as long as its library."""


class Registered:
    """An op's operators, on top of a `kernel` that takes only plain tensors."""

    def __init__(self, op: Op, name: str, kernel: Run) -> None:
        self._op, self._kernel = op, kernel
        if name in _LIBRARIES:
            _LIBRARIES[name]._destroy()
        self._library = _LIBRARIES[name] = torch.library.Library("stridebench", "FRAGMENT")
        write = self._define(name if op.in_place else f"{name}_into", writes=True)
        make = None if op.in_place else self._define(name, writes=False)
        at = list(op.parameters).index(op.target)

        def through_torch(arguments: tuple[Any, ...]) -> Any:
            if make is not None and arguments[at] is None:
                return make(*arguments[:at], *arguments[at + 1 :])
            write(*arguments)
            return arguments[at]

        self.through_torch: Run = through_torch
        """Calls the operators, in Python that `torch.compile` can follow."""

    def screen(self, *arguments: Any) -> Any:
        """The call's result by way of PyTorch, or None if a kernel can simply run it."""
        op = self._op
        values, tensors = operands(op.roles, arguments)
        refuse_unsupported(tensors)
        if not (interceptor(tensors) or is_overridden(tensors)):
            return None
        target = tensors.get(op.target)
        if target is not None and _is_opaque(target):
            if op.in_place:
                reason = "is a wrapped or conjugate tensor; use the op that returns a new one"
                raise OperandError(op.target, reason)
            result = self.through_torch(
                tuple(
                    None if name == op.target else value
                    for name, value in zip(op.parameters, values, strict=True)
                )
            )
            if (result.shape, result.dtype) != (target.shape, target.dtype):
                raise OperandError(op.target, f"must be {result.dtype} of {tuple(result.shape)}")
            return target.copy_(result)
        return self.through_torch(tuple(values))

    def _define(self, name: str, writes: bool) -> Any:
        op, library = self._op, self._library
        names = [each for each in op.parameters if writes or each != op.target]
        types = ("Tensor(a!)" if n == op.target else _TYPES[op.roles[n]] for n in names)
        parameters = ", ".join(map(" ".join, zip(types, names, strict=True)))
        schema = f"{name}({parameters}) -> {'()' if writes else 'Tensor'}"
        library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        operator = getattr(torch.ops.stridebench, name).default
        roles = {each: op.roles[each] for each in names}

        def run(*arguments: Any) -> Tensor | None:
            given = dict(zip(names, arguments, strict=True))
            result = self._kernel(tuple(map(given.get, op.parameters)))
            return None if writes else result

        def without_autograd(keys: Any, *arguments: Any) -> Any:
            refuse_unsupported(operands(roles, arguments)[1])
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

        library.impl(name, run, "CompositeExplicitAutograd")
        library.impl(name, without_autograd, "Autograd", with_keyset=True)
        library.impl(name, partial(_without_data, op, roles, writes), "Meta")
        return operator


def _is_opaque(target: Tensor) -> bool:
    """Whether PyTorch cannot take a write to it through an operator that is not its own."""
    return torch._C._functorch.is_functorch_wrapped_tensor(target) or (
        target.is_conj() or target.is_neg()
    )


def _without_data(op: Op, roles: dict[str, Role], writes: bool, *arguments: Any) -> Tensor | None:
    """The result for fake or meta tensors. The kernel checks the rest, if the call is ever run."""
    values, tensors = operands(roles, arguments)
    if real := [name for name, tensor in tensors.items() if not tensor.is_meta]:
        name = next(name for name in tensors if name not in real)
        raise OperandError(name, f"is on meta, but {real[0]} is on {tensors[real[0]].device}")
    if writes:
        return None

    def layout(name: str, tensor: Tensor, is_index: bool) -> Layout:
        return Layout(tuple(tensor.shape), tensor.stride(), dtype_name(tensor, name, is_index))

    made = op.result(dict(zip(roles, described(roles, values, layout), strict=True)))
    return torch.empty_strided(
        made.shape, made.strides, dtype=torch_dtype(made.dtype), device="meta"
    )
