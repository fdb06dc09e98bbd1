"""Registers the ops with `torch.library`, so that whatever traces or wraps tensors can see them.

An op that can make its result is `torch.ops.stridebench.<library>_<op>`. With `out`, it is that
name with `_into`, and returns nothing; nor does an op that works in place. Where operands are
numbers, the overload is named after them, as in `rust_mul.rhs_number`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from runners.kernels import fakes
from runners.kernels.screening import (
    interceptor,
    is_overridden,
    operands,
    refuse_inference,
    refuse_unsupported,
)
from runners.ops import Op, OperandError
from runners.ops.op import Role

Run = Callable[[tuple[Any, ...]], Any]
"""Takes all of an op's arguments, in order."""

_TYPES: dict[Role, str] = {
    "data": "Tensor",
    "operand": "Tensor",
    "condition": "Tensor",
    "weights": "Tensor?",
    "offsets": "Tensor?",
    "dims": "int[]?",
    "keepdim": "bool",
    "mode": "str",
    "index": "Tensor",
    "indices": "Tensor?[]",
    "dim": "int",
    "flag": "bool",
    "reduce": "str",
}
_NUMPY, _LISTS = (np.ndarray, np.generic), (list, tuple)
"""For `isinstance`, where `torch.compile` cannot follow a union."""
_LIBRARIES: dict[str, torch.library.Library] = {}
"""A definition lasts as long as its library."""
_PROXY = torch._C._TorchDispatchModeKey.PROXY


def _new_library(name: str) -> torch.library.Library:
    if name in _LIBRARIES:
        _LIBRARIES[name]._destroy()
    _LIBRARIES[name] = torch.library.Library("stridebench", "FRAGMENT")
    return _LIBRARIES[name]


def _define_announcement() -> Any:
    """An operator that claims to write its argument, and does nothing. It goes before each write.

    Inductor puts off computing `b = a * 2` until it meets a write to `a`. If the write is a custom
    operator's, it then computes `b` just after it, from the new values. After this one, `a` still
    has the old ones. A write to a copy would be right too, but would cost a pass over all of `a`.
    """
    name, library = "announce_write", _new_library("announce_write")
    library.define(f"{name}(Tensor(a!) target) -> ()", tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.stridebench, name).default
    library.impl(name, lambda target: None, "CompositeExplicitAutograd")
    torch.library.register_vmap(operator, lambda *given: (operator(given[-1]), None), lib=library)
    return operator


_announce_write = _define_announcement()


class Registered:
    """An op's operators, on top of a `kernel` that takes only plain tensors."""

    def __init__(self, op: Op, name: str, kernel: Run) -> None:
        self._op, self._kernel = op, kernel
        self._library = _new_library(name)
        write = self._overloads(name if op.in_place else f"{name}_into", writes=True)
        make = None if op.in_place else self._overloads(name, writes=False)
        at, roles = list(op.parameters).index(op.target), tuple(op.roles.values())

        def through_torch(arguments: tuple[Any, ...]) -> Any:
            values, overload = [], 0
            for role, value in zip(roles, arguments):  # noqa: B905
                if role == "operand":
                    overload = 2 * overload + (not isinstance(value, Tensor))
                values.append(_as_in_schema(role, value))
            if make is not None and values[at] is None:
                return make[overload](*values[:at], *values[at + 1 :])
            if torch.compiler.is_compiling() or torch._C._get_dispatch_mode(_PROXY) is not None:
                _announce_write(values[at])
            write[overload](*values)
            return values[at]

        self.through_torch: Run = through_torch
        """Calls the operators, in Python that `torch.compile` can follow."""

    def screen(self, *arguments: Any) -> Any:
        """The call's result by way of PyTorch, or None if a kernel can simply run it."""
        op = self._op
        values, tensors = operands(op.roles, arguments)
        refuse_unsupported(tensors)
        given, target = dict(zip(op.parameters, values, strict=True)), tensors.get(op.target)
        if not (interceptor(tensors) or is_overridden(tensors)):
            # The extension reads only Python's own numbers.
            pairs = zip(op.roles.values(), values, arguments, strict=True)
            converted = any(role == "operand" and a is not b for role, a, b in pairs)
            return self._kernel(tuple(values)) if converted else None
        if target is not None:
            refuse_inference(op.target, target)
        if target is None or not _is_opaque(target):
            return self.through_torch(tuple(values))
        if op.in_place:
            reason = "is a wrapped or conjugate tensor; use the op that returns a new one"
            raise OperandError(op.target, reason)
        fakes.check_write(op, given, has_storage=False)
        return target.copy_(self.through_torch(tuple((given | {op.target: None}).values())))

    def _overloads(self, name: str, writes: bool) -> tuple[Any, ...]:
        """One for each way to make operands numbers, in the order of a count in binary."""
        either = self._op.having("operand")
        choices = product((False, True), repeat=len(either))
        return tuple(self._define(name, writes, [*compress(either, each)]) for each in choices)

    def _define(self, name: str, writes: bool, numbers: Sequence[str]) -> Any:
        op, library = self._op, self._library
        roles = {each: role for each, role in op.roles.items() if writes or each != op.target}
        special = dict.fromkeys(numbers, "Scalar") | {op.target: "Tensor(a!)"}
        parameters = ", ".join(f"{special.get(n) or _TYPES[role]} {n}" for n, role in roles.items())
        overload = "_".join([*numbers, "number"]) if numbers else "default"
        full_name = f"{name}.{overload}" if numbers else name
        schema = f"{full_name}({parameters}) -> {'()' if writes else 'Tensor'}"
        library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        operator = getattr(getattr(torch.ops.stridebench, name), overload)

        def run(*arguments: Any) -> Tensor | None:
            given = dict(zip(roles, arguments, strict=True))
            result = self._kernel(tuple(map(given.get, op.parameters)))
            return None if writes else result

        def without_autograd(keys: Any, *arguments: Any) -> Any:
            refuse_unsupported(operands(roles, arguments)[1])
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

        def without_data(*arguments: Any) -> Tensor | None:
            tensors = operands(roles, arguments)[1]
            if real := [name for name, tensor in tensors.items() if not tensor.is_meta]:
                name = next(name for name in tensors if name not in real)
                reason = f"is on meta, but {real[0]} is on {tensors[real[0]].device}"
                raise OperandError(name, reason)
            given = dict(zip(roles, arguments, strict=True))
            if not writes:
                return fakes.result(op, given)
            fakes.check_write(op, given)
            return None

        library.impl(full_name, run, "CompositeExplicitAutograd")
        library.impl(full_name, without_autograd, "Autograd", with_keyset=True)
        library.impl(full_name, without_data, "Meta")
        batched = partial(_over_batch, op, operator, list(roles))
        torch.library.register_vmap(operator, batched, lib=library)
        return operator


def _as_in_schema(role: Role, value: Any) -> Any:
    """`torch.compile` shows a NumPy scalar as an array, and does not screen a call first."""
    if role == "dims" and value is not None:
        items = value if isinstance(value, _LISTS) else [value]
        return [_as_in_schema("dim", item) for item in items]
    if role in ("dim", "operand") and isinstance(value, _NUMPY):
        # Imported here, where only the compiler comes, because it takes a second.
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        value = torch.as_tensor(value).item()
        return guard_scalar(value) if role == "dim" else value
    return value


def _is_opaque(target: Tensor) -> bool:
    """Whether PyTorch cannot take a write to it through an operator that is not its own."""
    functorch = torch._C._functorch
    while functorch.is_batchedtensor(target):
        target = functorch.get_unwrapped(target)
    return functorch.is_functorch_wrapped_tensor(target) or target.is_conj() or target.is_neg()


def _over_batch(
    op: Op, operator: Any, names: list[str], info: Any, axes: tuple[Any, ...], *arguments: Any
) -> tuple[Tensor | None, int | None]:
    """`vmap`'s rule: a call for each member of the batch."""

    def member(pick: Callable[[Tensor, int], Tensor]) -> Any:
        return tree_map(lambda x, axis: x if axis is None else pick(x, axis), arguments, axes)

    writes = op.target in names
    if writes and axes[names.index(op.target)] is None:
        raise OperandError(op.target, "has no axis for vmap, but another operand has; give it one")
    results = [operator(*member(partial(torch.select, index=at))) for at in range(info.batch_size)]
    if writes:
        return None, None
    if results:
        return torch.stack(results), 0
    like = member(lambda x, axis: x.new_empty(x.shape[:axis] + x.shape[axis + 1 :]))
    made = fakes.result(op, dict(zip(names, like, strict=True)))
    tensor = next(leaf for leaf in tree_leaves(like) if isinstance(leaf, Tensor))
    return tensor.new_empty((0, *made.shape), dtype=made.dtype), 0
