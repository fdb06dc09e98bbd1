"""The kinds of value in a config. Each takes text as typed, and the `params` of its case."""

import re
from collections.abc import Iterable
from contextlib import suppress
from math import isfinite
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    GetPydanticSchema,
    ValidationInfo,
    WithJsonSchema,
)

from orchestrator.config import limits
from orchestrator.config.expressions import Params, evaluate, fill
from orchestrator.config.problems import unknown
from orchestrator.config.suite import Device
from runners.ops.layout import DTYPES

DTYPE_NAMES = {
    **{name: name for name in DTYPES},
    **{dtype.torch_name: name for name, dtype in DTYPES.items()},
    "half": "f16",
    "float": "f32",
    "double": "f64",
    "cfloat": "c64",
    "cdouble": "c128",
    "int": "i32",
    "long": "i64",
}


def _scalar(value: object, info: ValidationInfo) -> str:
    """The text of one value, with the case's `params` filled in."""
    if value is None:
        raise ValueError("is empty; give a value")
    if isinstance(value, list):
        raise ValueError("expected one value, not a list; to try several, use `params`")
    if isinstance(value, dict):
        raise ValueError('expected one value, not a mapping; a template needs quotes: "{n}"')
    params: Params = info.context or {}
    text = str(value)
    return str(params[text]) if text in params else fill(text, params)


def _integer(value: object, info: ValidationInfo) -> int:
    return evaluate(_scalar(value, info), info.context or {})


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError('expected text; put it in quotes, as in "{n}x{n}"')
    if not value.strip() or re.search(r"[\x00-\x1f\x7f-\x9f]", value):
        raise ValueError(f"expected one line of printable text, not {value!r}")
    return value


def one_of(kind: str, words: Iterable[str]) -> BeforeValidator:
    known = tuple(words)

    def check(value: object, info: ValidationInfo) -> str:
        if (word := _scalar(value, info)) not in known:
            raise ValueError(unknown(kind, word, known))
        return word

    return BeforeValidator(check, json_schema_input_type=Annotated[str, _schema_of(known)])


def _schema_of(words: Iterable[str]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"enum": list(words)}, {"type": "string", "pattern": "\\{"}]})


def _dtype(value: object, info: ValidationInfo) -> str:
    name = _scalar(value, info).removeprefix("torch.")
    if name not in DTYPE_NAMES:
        raise ValueError(unknown("dtype", name, DTYPE_NAMES))
    return DTYPE_NAMES[name]


def _plain(value: object, info: ValidationInfo) -> Any:
    """A value as Python would have it: None, a bool, a number, text, or a tuple or dict of them."""
    if isinstance(value, list):
        return tuple(_plain(item, info) for item in value)
    if isinstance(value, dict):
        return {_param_name(name): _plain(item, info) for name, item in value.items()}
    if value is None or (text := _scalar(value, info)) == "None":
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = re.sub(r"^([-+]?)\.(?=inf|nan)", r"\1", text.lower())  # YAML's own spellings
    for kind in (int, float, *[complex] * bool(re.search(r"\d", text))):
        with suppress(ValueError):
            return kind(number)
    with suppress(ValueError):
        return evaluate(text, info.context or {})
    return text


def _range(value: object, info: ValidationInfo) -> tuple[float, float]:
    ends = _plain(value, info)
    if not isinstance(ends, tuple) or len(ends) != 2:
        raise ValueError("expected [low, high]")
    if not all(isinstance(end, int) or (isinstance(end, float) and isfinite(end)) for end in ends):
        raise ValueError(f"expected two finite numbers, not {list(ends)}")
    return ends


def _dims(value: object, info: ValidationInfo) -> int | tuple[int, ...] | None:
    if isinstance(value, list):
        return tuple(_integer(item, info) for item in value)
    return None if value == "None" else _integer(value, info)


def _thread_count(value: object) -> int | str:
    if value in ("max", "sweep"):
        return str(value)
    if isinstance(value, str) and value.isdecimal() and 1 <= int(value) <= limits.THREADS:
        return int(value)
    raise ValueError(f"expected a count from 1 to {limits.THREADS}, max or sweep, not {value!r}")


def _sweep_alone(counts: list[int | str]) -> list[int | str]:
    if "sweep" in counts and len(counts) > 1:
        raise ValueError("sweep stands alone: it means 1, 2, 4 ... max")
    return counts


def _param(value: object, info: ValidationInfo) -> int | str:
    """A word if it starts like one, else a number."""
    text = _scalar(value, info)
    return _text(text) if text[:1].isalpha() else evaluate(text, {})


def _param_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("a param's name is letters, digits and _, and starts with no digit")
    return name


def _split(value: object) -> object:
    """`a` and `a, b` stand for `[a]` and `[a, b]`, in a file as on the command line."""
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _list_or_text(schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    as_list = handler(schema)
    return {"anyOf": [as_list, as_list["items"], {"type": "string", "pattern": ","}]}


COMMAS = BeforeValidator(_split)
_INTEGER = BeforeValidator(_integer, json_schema_input_type=int | str)

Integer = Annotated[int, _INTEGER]
Natural = Annotated[int, Field(ge=0), _INTEGER]
Positive = Annotated[int, Field(ge=1), _INTEGER]
Sizes = Annotated[list[Natural], Field(max_length=limits.RANK)]
Axes = Annotated[list[Integer], Field(max_length=limits.RANK)]
Dims = Annotated[Any, BeforeValidator(_dims, json_schema_input_type=int | str | list[int | str])]
Plain = Annotated[Any, BeforeValidator(_plain)]
Range = Annotated[Any, BeforeValidator(_range, json_schema_input_type=list[float | str])]
Order = Annotated[Literal["C", "F"], one_of("order", "CF")]
Flag = Annotated[bool, BeforeValidator(_scalar, json_schema_input_type=bool | str)]
Text = Annotated[str, BeforeValidator(_text)]
Filled = Annotated[Text, BeforeValidator(_scalar)]
DTypeName = Annotated[str, BeforeValidator(_dtype), _schema_of(DTYPE_NAMES)]
DeviceName = Annotated[Device, one_of("device", get_args(Device))]
ThreadCount = Annotated[int | Literal["max", "sweep"], BeforeValidator(_thread_count)]
ParamName = Annotated[str, AfterValidator(_param_name)]
Param = Annotated[int | str, BeforeValidator(_param)]
Values = Annotated[
    list[Param],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]
"""Not split at commas, which would make two points of `1,024`."""

_Item = TypeVar("_Item")
Several = Annotated[
    list[_Item],
    Field(min_length=1),
    AfterValidator(lambda items: list(dict.fromkeys(items))),
    COMMAS,
    GetPydanticSchema(get_pydantic_json_schema=_list_or_text),
]
"""A list of at least one item, without repeats."""
Threads = Annotated[Several[ThreadCount], AfterValidator(_sweep_alone)]
