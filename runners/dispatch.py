"""What the Rust and Triton libraries share around a launch: checks, allocation and caching.

The extension's `Dispatcher` does the part that runs on every call. It comes here only to
`prepare` a layout that it has not seen, and when the address ranges of two operands meet.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from runners._native import Dispatcher, Kernel
from runners.layout import Layout
from runners.ops import OPS, OperandError
from runners.ops.rules import strides_over
from runners.overlap import overlap
from runners.program import Program
from runners.tensors import layout_of, torch_dtype

Launch = Callable[[Sequence[Tensor]], None]
Indices = Sequence[Tensor | None]

_NOT_TENSORS = ("dim", "accumulate", "reduce", "include_self")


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
        self._call = Dispatcher(self._prepare_op)
        self.mul = self._call.mul

    def bind(self, program: Program) -> Callable[..., Tensor]:
        """A function that runs `program` on tensors with the layouts of its arguments."""

        def prepare(*tensors: Tensor) -> Prepared:
            named = {f"argument {slot}": tensor for slot, tensor in enumerate(tensors)}
            layouts = tuple(self._layout(name, tensor) for name, tensor in named.items())
            for name, layout, planned in zip(named, layouts, program.arguments, strict=True):
                if _addressing(layout) != _addressing(planned):
                    raise OperandError(name, f"is {layout}, but the program is for {planned}")
            return self._prepare(program._replace(arguments=layouts), named)

        return Dispatcher(prepare)

    def _prepare_op(self, op: str, *arguments: Any) -> Prepared:
        named: dict[str, Tensor] = {}

        def described(name: str, value: Any) -> Any:
            if name in _NOT_TENSORS:
                if not isinstance(value, int | str):
                    raise OperandError(name, f"cannot be a {type(value).__name__}")
                return value
            if name == "indices":
                if not isinstance(value, list | tuple):
                    raise OperandError(name, "must be a list of index tensors, one for each axis")
                return [described(f"indices[{axis}]", index) for axis, index in enumerate(value)]
            if value is None and name.startswith(("out", "indices[")):
                return None
            named[name] = value
            return self._layout(name, value)

        return self._prepare(OPS[op].lower(*map(described, OPS[op].parameters, arguments)), named)

    def _layout(self, name: str, tensor: Any) -> Layout:
        if not isinstance(tensor, Tensor):
            raise OperandError(name, f"must be a tensor, not {type(tensor).__name__}")
        if tensor.requires_grad:
            raise OperandError(name, "requires grad, and these kernels record none; detach() it")
        if tensor.device.type != self._device_type:
            raise OperandError(name, f"is on {tensor.device}; move it to {self._device_type}")
        return layout_of(tensor, name)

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

    def index_select(
        self, input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None
    ) -> Tensor:
        return self._call("index_select", input, dim, index, out)

    def gather(
        self, input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None
    ) -> Tensor:
        return self._call("gather", input, dim, index, out)

    def take(self, input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
        return self._call("take", input, index, out)

    def embedding(self, input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
        return self._call("embedding", input, index, out)

    def index(self, input: Tensor, indices: Indices, *, out: Tensor | None = None) -> Tensor:
        return self._call("index", input, indices, out)

    def index_copy_(self, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        return self._call("index_copy_", input, dim, index, source)

    def index_copy(
        self, input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
    ) -> Tensor:
        return self._call("index_copy", input, dim, index, source, out)

    def index_add_(self, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        return self._call("index_add_", input, dim, index, source)

    def index_add(
        self, input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
    ) -> Tensor:
        return self._call("index_add", input, dim, index, source, out)

    def index_put_(
        self, input: Tensor, indices: Indices, source: Tensor, accumulate: bool = False
    ) -> Tensor:
        return self._call("index_put_", input, indices, source, accumulate)

    def index_put(
        self,
        input: Tensor,
        indices: Indices,
        source: Tensor,
        accumulate: bool = False,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        return self._call("index_put", input, indices, source, accumulate, out)

    def scatter_(self, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        return self._call("scatter_", input, dim, index, source)

    def scatter(
        self, input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
    ) -> Tensor:
        return self._call("scatter", input, dim, index, source, out)

    def scatter_add_(self, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        return self._call("scatter_add_", input, dim, index, source)

    def scatter_add(
        self, input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
    ) -> Tensor:
        return self._call("scatter_add", input, dim, index, source, out)

    def scatter_reduce_(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        reduce: str,
        *,
        include_self: bool = True,
    ) -> Tensor:
        return self._call("scatter_reduce_", input, dim, index, source, reduce, include_self)

    def scatter_reduce(
        self,
        input: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        reduce: str,
        *,
        include_self: bool = True,
        out: Tensor | None = None,
    ) -> Tensor:
        return self._call("scatter_reduce", input, dim, index, source, reduce, include_self, out)


def _addressing(layout: Layout) -> Layout:
    """`layout` without what cannot change which elements it reaches."""
    strides = strides_over(layout, len(layout.shape)) if layout.numel else ()
    return layout._replace(strides=strides, aligned=True)
