"""A call of one of the ops on tensors, and the ATen operators that spell such calls."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from runners.kernels.storage import storage_of, tensors_in
from runners.kernels.tensors import described, layout_of
from runners.ops import OPS, Op
from runners.ops.layout import Layout
from runners.ops.op import Role
from runners.ops.program import Program
from runners.ops.steps import STEPS

Scalar = Callable[[Any, Tensor], Tensor]
"""Makes a 0-d tensor of a number, with the dtype and device of the given tensor."""

_OPS_BY_ATEN_NAME = {name: op for op in (OPS | STEPS).values() for name in op.aten}
_LEGACY_REDUCTIONS = {"add": "sum", "multiply": "prod"}
_BAG_MODES = ("sum", "mean", "max")
_PLAIN = {"alpha": 1, "rounding_mode": None, "approximate": "none", "include_last_offset": False}
"""ATen's parameters that no op has, each with the value that asks for nothing."""
_INDICES: tuple[Role, ...] = ("index", "indices")
_OVERWRITES = ("copy_", "fill_", "fill", "zero_", "normal_", "uniform_", "random_")
# Views whose schemas do not say so.
_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")


class Call(NamedTuple):
    op: Op
    arguments: dict[str, Any]
    """Every parameter by name, in call order."""

    @classmethod
    def of(cls, op: Op, arguments: dict[str, Any]) -> "Call":
        return cls(op, {name: (op.defaults | arguments)[name] for name in op.parameters})

    @property
    def tensors(self) -> list[Tensor]:
        """In the order of the program's slots."""
        return list(tensors_in(self.arguments))

    @property
    def dtype(self) -> torch.dtype:
        return self.tensors[0].dtype

    @property
    def indices(self) -> list[Tensor]:
        return list(tensors_in([self.arguments[name] for name in self.op.having(*_INDICES)]))

    def lower(self, data_dtype: str | None = None) -> Program:
        """The call's program. `data_dtype` replaces the dtype of all operands but the indices."""

        def layout(name: str, tensor: Tensor, is_index: bool) -> Layout:
            if is_index or data_dtype is None or self.op.roles.get(name) == "condition":
                return layout_of(tensor, name, is_index)
            return Layout(tuple(tensor.shape), tensor.stride(), data_dtype)

        return self.op.lower(*described(self.op.roles, [*self.arguments.values()], layout))


class Operator(NamedTuple):
    """One call of an ATen operator."""

    name: str
    overload: OpOverload
    arguments: dict[str, Any]
    """By ATen's names, without those left at their defaults."""

    @classmethod
    def of(cls, overload: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> "Operator":
        names = (argument.name for argument in overload._schema.arguments)
        arguments = {**dict(zip(names, args, strict=False)), **kwargs}
        return cls(overload.overloadpacket.__name__, overload, arguments)

    @property
    def is_view(self) -> bool:
        """Whether it only gives another way to address the same memory."""
        overload = self.overload
        return overload.is_view or torch.Tag.inplace_view in overload.tags or self.name in _VIEWS

    @property
    def is_dense(self) -> bool:
        """Whether none of its operands is a sparse tensor."""
        operands = (value for value in tree_leaves(self.arguments) if isinstance(value, Tensor))
        return all(operand.layout == torch.strided for operand in operands)

    @property
    def is_allocation(self) -> bool:
        """Whether it only makes a tensor, and leaves it uninitialised."""
        return self.name.removeprefix("new_").startswith("empty")

    @property
    def written(self) -> list[Tensor]:
        """The arguments whose elements it changes."""
        schema = self.overload._schema.arguments
        names = [item.name for item in schema if item.alias_info and item.alias_info.is_write]
        if self.arguments.get("training"):
            # Batch normalisation updates these although its schema does not say so.
            names += ["running_mean", "running_var"]
        return list(tensors_in([self.arguments.get(name) for name in dict.fromkeys(names)]))

    @property
    def read(self) -> list[Tensor]:
        """The arguments whose values matter to it."""
        unread = {item.name for item in self.overload._schema.arguments if item.is_out}
        name = self.name
        if name.startswith("new_") or name.endswith("_like") or name in _OVERWRITES:
            unread.add("self")
        return list(tensors_in([v for k, v in self.arguments.items() if k not in unread]))

    def targets(self, result: Any) -> list[Tensor]:
        """All that it wrote in giving `result`: arguments, and new tensors."""
        given = set(map(storage_of, tensors_in(self.arguments)))
        return self.written + [new for new in tensors_in(result) if storage_of(new) not in given]

    def as_call(self, result: Any, scalar: Scalar) -> Call | None:
        """The same work as a call of one of the ops, if it is that."""
        overload, given = f"{self.name}.{self.overload._overloadname or 'default'}", self.arguments
        op = _OPS_BY_ATEN_NAME.get(overload, _OPS_BY_ATEN_NAME.get(self.name))
        if op is None or not self.is_dense or any(given.get(k, v) != v for k, v in _PLAIN.items()):
            return None
        if op.family == "bag":
            if given.get("padding_idx", -1) >= 0:
                return None
            result, given = result[0], given | {"mode": _BAG_MODES[given.get("mode", 0)]}
        if op.family == "reduction" and given.get("dtype") not in (None, given["self"].dtype):
            return None
        if op.name == "copy":
            given = {"self": given.get("src", given["self"])}
        found: dict[str, Any] = {}
        for name, role in op.roles.items():
            value = next((given[n] for n in op.aten_names(name) if n in given), None)
            if role == "indices" and value is None:
                value = [None] * (given["dim"] % max(result.ndim, 1)) + [given["index"]]
            elif role == "data" and not isinstance(value, Tensor):
                value = scalar(value, result)
                value = value.expand(found["index"].shape) if op.picks == "elements" else value
            elif role == "reduce":
                value = _LEGACY_REDUCTIONS.get(str(value), value)
            found[name] = result if role == "out" else op.defaults[name] if value is None else value
        return Call(op, found)
