"""What the Rust and Triton libraries share around a launch: checks, allocation and caching.

The extension's `Dispatcher` does the part that runs on every call. It comes here only to
`prepare` a layout that it has not seen, and when the address ranges of two operands meet.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from runners._native import Dispatcher, Kernel
from runners.kernels.tensors import layout_of, torch_dtype
from runners.ops import OPS, Op, OperandError
from runners.ops.layout import Layout
from runners.ops.overlap import overlap
from runners.ops.program import Program
from runners.ops.rules import strides_over

Launch = Callable[[Sequence[Tensor]], None]


@dataclass(frozen=True)
class Prepared:
    """A compiled program, as the dispatcher keeps it."""

    program: Program
    names: list[str]
    launch: Launch | Kernel
    guard: Callable[..., bool]
    """Whether tensors are like the first ones, in their flags too: quicker than asking each."""
    extras: list[Tensor | Callable[[], Tensor]]
    """For each extra slot, its constant or what allocates it."""

    def check_overlap(self, slot: int, distance: int) -> None:
        """Refuses an argument, `distance` bytes after the result, that the call could clobber."""
        slots, result = self.program.arguments, self.program.result
        if distance == 0 and self._read_just_before_written(slot):
            return
        if overlap(slots[result], slots[slot], distance):
            reason = f"shares memory with {self.names[slot]}; clone one of them"
            raise OperandError(self.names[result], reason)

    def _read_just_before_written(self, slot: int) -> bool:
        """Whether the program reads an element of `slot` only to overwrite that very element."""
        for position, step in enumerate(self.program.passes):
            same = (position == 0 and step.target.slot == self.program.result, step.target.strides)
            for access in (step.target, *step.factors):
                if any(lookup.slot == slot for lookup in access.lookups):
                    return False
                if access.slot == slot and (
                    access.lookups
                    or step.target.lookups
                    or access.offset != step.target.offset
                    or same != (True, access.strides)
                ):
                    return False
        return True


class Kernels:
    """Every op, with PyTorch's semantics, on top of one function that compiles programs."""

    def __init__(self, compile: Callable[[Program], Launch | Kernel], device_type: str) -> None:
        self._compile = compile
        self._device_type = device_type

    def function(self, op: Op) -> Callable[..., Tensor]:
        """The op as users call it."""
        by_position = len(op.split(op.parameters)[0])
        call = Dispatcher(partial(self._prepare_op, op), [*op.parameters], by_position, op.defaults)
        return update_wrapper(call, op.declaration)

    def functions(self) -> dict[str, Callable[..., Tensor]]:
        return {name: self.function(op) for name, op in OPS.items()}

    def bind(self, program: Program) -> Callable[..., Tensor]:
        """A function that runs `program` on tensors with the layouts of its arguments."""
        names = [f"argument {slot}" for slot in range(len(program.arguments))]

        def prepare(*tensors: Tensor) -> Prepared:
            named = dict(zip(names, tensors, strict=True))
            layouts = tuple(self._layout(name, tensor) for name, tensor in named.items())
            for name, layout, planned in zip(named, layouts, program.arguments, strict=True):
                if _addressing(layout) != _addressing(planned):
                    raise OperandError(name, f"is {layout}, but the program is for {planned}")
            return self._prepare(program._replace(arguments=layouts), named)

        return Dispatcher(prepare, names, len(names), {})

    def _prepare_op(self, op: Op, *arguments: Any) -> Prepared:
        named: dict[str, Tensor] = {}

        def described(name: str, role: str, value: Any) -> Any:
            if role in ("dim", "flag", "reduce"):
                if not isinstance(value, int | str):
                    raise OperandError(name, f"cannot be a {type(value).__name__}")
                return value
            if role == "indices":
                if not isinstance(value, list | tuple):
                    raise OperandError(name, "must be a list of index tensors, one for each axis")
                return [described(f"{name}[{at}]", "item", item) for at, item in enumerate(value)]
            if value is None and role in ("out", "item"):
                return None
            named[name] = value
            return self._layout(name, value, is_index=role in ("index", "item"))

        lowered = op.lower(*map(described, op.roles, op.roles.values(), arguments))
        return self._prepare(lowered, named)

    def _layout(self, name: str, tensor: Any, is_index: bool = False) -> Layout:
        if not isinstance(tensor, Tensor):
            raise OperandError(name, f"must be a tensor, not {type(tensor).__name__}")
        if tensor.requires_grad:
            raise OperandError(name, "requires grad, and these kernels record none; detach() it")
        if tensor.device.type != self._device_type:
            raise OperandError(name, f"is on {tensor.device}; move it to {self._device_type}")
        return layout_of(tensor, name, is_index)

    def _prepare(self, program: Program, named: dict[str, Tensor]) -> Prepared:
        (first, device), *others = ((name, tensor.device) for name, tensor in named.items())
        for name, other in others:
            if other != device:
                raise OperandError(name, f"is on {other}, but {first} is on {device}")
        extras: list[Tensor | Callable[[], Tensor]] = []
        for layout, constant in program.extras:
            options: dict[str, Any] = {"dtype": torch_dtype(layout.dtype), "device": device}
            if constant is None:
                extras.append(partial(torch.empty_strided, layout.shape, layout.strides, **options))
            else:
                extras.append(torch.full((), constant, **options))
        # The dispatcher's key has the sizes and strides already.
        free: Any = [[None] * tensor.ndim for tensor in named.values()]
        guards = TensorGuards(*named.values(), dynamic_dims_sizes=free, dynamic_dims_strides=free)
        return Prepared(program, list(named), self._compile(program), guards.check, extras)


def _addressing(layout: Layout) -> Layout:
    """`layout` without what cannot change which elements it reaches."""
    strides = strides_over(layout, len(layout.shape)) if layout.numel else ()
    return layout._replace(strides=strides, aligned=True)
