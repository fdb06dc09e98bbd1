"""The calls in an operator log, as TritonBench, BackendBench and Inductor keep them.

    Operator: aten.add.Tensor
    cnt: 12, ((T([4, 768], f16, stride=(1, 4)), 1.0), {})

A line is Python's syntax, but it is only parsed: nothing in it is run.
"""

import ast
import re
from typing import Any

import torch

from runners.capture.findings import CaptureError, Findings, Group, LeftOut
from runners.capture.recorded import Missing, meta, moves_nothing, recorded_group
from runners.ops.layout import DTYPES

_OPERATOR = re.compile(r"Operator:\s*(?:torch\.ops\.)?(\w+)\.(\w+)(?:\.(\w+))?")
_CALL = re.compile(r"cnt:\s*(\d{1,18})\s*,\s*(.*)")
_NAMES: dict[str, Any] = {
    **{name: getattr(torch, dtype.torch_name) for name, dtype in DTYPES.items()},
    "b8": torch.bool,
    "i8": torch.int8,
    "i16": torch.int16,
    "c32": torch.complex32,
    "inf": float("inf"),
    "nan": float("nan"),
}


def is_log(text: str) -> bool:
    return bool(re.search(r"^\s*Operator:", text, re.MULTILINE))


def read_log(text: str) -> Findings:
    groups, operator = [], None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        try:
            if named := _OPERATOR.fullmatch(line):
                operator = named
            elif operator and (call := _CALL.fullmatch(line)):
                if int(call[1]) and not moves_nothing(operator[2]):
                    groups.append(_group(operator, call[2]))
                    groups[-1].makers[""] = int(call[1])
            elif line and not line.startswith("#") and (operator or line.startswith("cnt")):
                raise ValueError(
                    "expected `Operator: aten.NAME`, then `cnt: N, ((ARGS), {KWARGS})`"
                )
        except (MemoryError, RuntimeError, SyntaxError, TypeError, ValueError) as error:
            cause = str(getattr(error, "msg", error)).partition("\n")[0]
            raise CaptureError(f"line {number}: {cause}. Mend or remove that line.") from None
    for group in groups:
        group.time = group.estimate
    return Findings(groups, None, timed=False)


def _group(operator: re.Match[str], text: str) -> Group:
    namespace, name, overload = operator.groups("default")
    try:
        match _value(ast.parse(text, mode="eval").body):
            case [list(values), dict(named)] if namespace == "aten":
                return recorded_group(name, values, named, overload)
            case [list(), dict()]:
                raise LeftOut("not PyTorch's own operators")
    except LeftOut as reason:
        return Group(name, str(reason))
    raise ValueError("expected ((ARGS), {KWARGS}) after the count")


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return list(map(_value, items))
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand)
        case ast.Name(id=name) if name in _NAMES:
            return _NAMES[name]
        case ast.Attribute(value=ast.Name(id="torch"), attr=name) if isinstance(
            vars(torch).get(name), torch.dtype | torch.layout | torch.memory_format
        ):
            return vars(torch)[name]
        case ast.Call(func=ast.Name(id="T"), args=args, keywords=keywords):
            return _tensor(*map(_value, args), **{str(k.arg): _value(k.value) for k in keywords})
        case ast.Call(func=ast.Name(id="ST")):
            raise LeftOut("on tensors that are sparse, nested or of a subclass")
        case ast.Call(func=ast.Name(id="device") | ast.Attribute(attr="device")):
            return Missing.ARGUMENT
    shown = ast.unparse(node)[:60] if node else "**"
    raise ValueError(f"{shown!r} is not a tensor, a dtype or a plain value")


def _tensor(size: list[int], dtype: torch.dtype, stride: list[int] | None = None) -> torch.Tensor:
    if stride is not None and len(stride) != len(size):
        raise ValueError(f"{stride} needs one stride for each axis of {size}")
    return meta(size, stride, dtype)
