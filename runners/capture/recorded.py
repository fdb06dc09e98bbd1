"""Calls that a file describes: each is matched to an operator, and made on the meta device."""

import warnings
from collections.abc import Sequence
from enum import Enum
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket

from runners.capture.findings import COMPUTE, Group, LeftOut, Spelling
from runners.capture.functions import try_on_cpu
from runners.capture.spelling import group_of, is_compute, is_free, screen
from runners.kernels.calls import Operator

DTYPES = (
    torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32,
    torch.float64, torch.complex32, torch.complex64, torch.complex128, torch.bool, torch.qint8,
    torch.quint8, torch.qint32, torch.bfloat16,
)  # fmt: skip
_FORMATS = (
    torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d
)  # fmt: skip
"""Both in the order of the numbers that a trace has for them."""

_KINDS: dict[str, Any] = {
    "Tensor": Tensor,
    "int": int,
    "SymInt": int,
    "bool": int,
    "float": int | float,
    "number": int | float | complex,
    "str": str,
    "ScalarType": torch.dtype,
    "MemoryFormat": torch.memory_format,
}
_IGNORED = ("Device", "Layout", "Generator")

Missing = Enum("Missing", ["ARGUMENT"])
"""Stands for an argument that the file does not give."""


@cache
def overloads(name: str) -> list[OpOverload]:
    """Those of an ATen operator that work on tensors; none for any other name."""
    packet = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
    if not isinstance(packet, OpOverloadPacket):
        return []
    found = (getattr(packet, overload) for overload in packet.overloads())
    return [each for each in found if torch._C._dispatch_has_kernel(each.name())]


def meta(shape: Sequence[int], strides: Sequence[int] | None, dtype: torch.dtype) -> Tensor:
    if strides is None or len(strides) != len(shape):
        return torch.empty(shape, dtype=dtype, device="meta")
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def moves_nothing(name: str) -> bool:
    """Whether an operator only makes views or empty tensors, whatever its arguments."""
    return any(is_free(Operator(name, each, {})) for each in overloads(name))


def recorded_group(name: str, values: list[Any], named: dict[str, Any], hint: str = "") -> Group:
    """An empty group for calls with these arguments. `hint` names the overload to try first."""
    try:
        if is_compute(name):
            raise LeftOut(COMPUTE)
        operator = _matched(name, values, named, hint)
        screen(operator)
        with warnings.catch_warnings(action="ignore"):
            group = group_of(operator, _result(operator))
            if isinstance(group.outcome, Spelling) and group.outcome.body:
                try_on_cpu(operator)
    except LeftOut as reason:
        tensors = [value for value in values if isinstance(value, Tensor)]
        return Group(name, str(reason), nbytes=sum(tensor.nbytes for tensor in tensors))
    return group


def _result(operator: Operator) -> Any:
    takes_device = any(each.name == "device" for each in operator.overload._schema.arguments)
    try:
        return operator.overload(
            **operator.arguments, **({"device": "meta"} if takes_device else {})
        )
    except Exception:  # Shape rules are written in Python, and raise whatever they like.
        raise LeftOut("PyTorch refuses their recorded arguments") from None


def _matched(name: str, values: list[Any], named: dict[str, Any], hint: str) -> Operator:
    def preference(overload: OpOverload) -> tuple[bool, bool]:
        return overload._overloadname != hint, len(overload._schema.arguments) != len(values)

    if not overloads(name):
        raise LeftOut("not operators of this PyTorch")
    for overload in sorted(overloads(name), key=preference):
        if (arguments := _bound(overload, values, named)) is not None:
            return Operator(name, overload, arguments)
    raise LeftOut("some of their arguments were not recorded")


def _bound(overload: OpOverload, values: list[Any], named: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments by name, without those at their defaults; or None if they do not fit."""
    schema = overload._schema.arguments
    given = dict(zip((each.name for each in schema), values, strict=False)) | named
    if len(values) > len(schema) or given.keys() - {each.name for each in schema}:
        return None
    takes_numbers = torch._C._should_allow_numbers_as_tensors(overload.overloadpacket.__name__)
    arguments = {}
    for argument in schema:
        kind, value = str(argument.real_type), given.get(argument.name, Missing.ARGUMENT)
        if value is Missing.ARGUMENT or value is None or any(k in kind for k in _IGNORED):
            if argument.has_default_value():
                continue
            # No trace has text, and without its rounding mode a `div` is another operator.
            lost = value is Missing.ARGUMENT and kind == "Optional[str]"
            if lost or not kind.startswith("Optional"):
                return None
            value = None
        elif type(value) is int and ("ScalarType" in kind or "MemoryFormat" in kind):
            value = dict(enumerate(DTYPES if "ScalarType" in kind else _FORMATS)).get(value, value)
        if not _fits(value, "number" if takes_numbers and _is_number(value, kind) else kind):
            return None
        if isinstance(value, Tensor) or argument.default_value != value or value is None:
            arguments[argument.name] = value
    return arguments


def _is_number(value: Any, kind: str) -> bool:
    return kind == "Tensor" and isinstance(value, int | float)


def _fits(value: Any, kind: str) -> bool:
    outer, _, inner = kind.removesuffix("]").partition("[")
    if outer == "Optional":
        return value is None or _fits(value, inner)
    if outer == "List":
        return isinstance(value, list) and all(_fits(item, inner) for item in value)
    return isinstance(value, _KINDS.get(kind, ()))
