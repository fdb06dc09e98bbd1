"""The keys of a config file. Their docstrings are what editors show from the JSON Schema."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, create_model, model_validator
from pydantic.json_schema import GenerateJsonSchema

from orchestrator.config import limits
from orchestrator.config.fields import (
    COMMAS,
    Axes,
    DeviceName,
    Dims,
    DTypeName,
    Filled,
    Flag,
    Natural,
    Order,
    Param,
    ParamName,
    Plain,
    Positive,
    Range,
    Several,
    Sizes,
    Text,
    Threads,
    Values,
    one_of,
)
from orchestrator.config.validation import Spec
from runners.ops import OPS
from runners.ops.bags import MODES
from runners.ops.op import Role
from runners.ops.writes import REDUCTIONS
from runners.worker.case import Pattern

Kind = Literal["contiguous", "permuted", "broadcast", "sliced", "stepped"]


class OperandSpec(Spec):
    """A view of its own storage: shape, strides and offset, then permute, then expand."""

    shape: Sizes | None = None
    strides: Axes | None = Field(default=None, description="In elements. Default: contiguous.")
    order: Order | None = Field(default=None, description="F is column-major. Default: the case's.")
    offset: Natural | None = Field(default=None, description="The first element's, in its storage.")
    permute: Axes | None = None
    expand: Axes | None = None
    dtype: DTypeName | None = Field(default=None, description="Default: the case's, or i64.")
    pattern: Annotated[Pattern, one_of("pattern", get_args(Pattern))] | None = Field(
        default=None,
        description="How an index is filled. Default: unique for plain writes, else uniform.",
    )
    high: Positive | None = Field(default=None, description="Indices stay below this.")
    range: Range = Field(default=None, description="[low, high] for the values of data.")
    file: Filled | None = Field(default=None, description="A .npy file, beside the config.")
    value: Plain = Field(default=None, description="A plain value, in place of a tensor.")

    @model_validator(mode="after")
    def _says_each_thing_once(self) -> Self:
        if self.value is not None and self.model_fields_set != {"value"}:
            raise ValueError("a `value` is no tensor; remove the other keys")
        if self.order and self.strides is not None:
            raise ValueError("give either `order` or `strides`")
        return self


def _short_form(value: object) -> object:
    if isinstance(value, str):
        return None if value == "None" else {"value": value}
    return {"shape": value} if isinstance(value, list) else value


OperandField = Annotated[
    OperandSpec | None,
    BeforeValidator(_short_form, json_schema_input_type=Sizes | OperandSpec | float | bool | str),
]


def _container(value: Any) -> Any:
    if not isinstance(value, tuple | dict):
        raise ValueError(f"expected a list or a mapping, as in [{value}]")
    return value


class RandomSpec(Spec):
    """Draws the operands of `count` cases, in place of writing them out."""

    count: Positive
    min_bytes: ByteSize = ByteSize(1000)
    max_bytes: ByteSize = ByteSize(100 * 10**6)
    kinds: Several[Annotated[Kind, one_of("kind", get_args(Kind))]] | None = None
    seed: Natural | None = Field(default=None, description="Default: the config's seed.")

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        smallest, largest = limits.RANDOM_BYTES
        if self.min_bytes < smallest or self.max_bytes > largest:
            raise ValueError(f"sizes must be from {smallest} to {largest:,} bytes")
        if self.max_bytes < 2 * self.min_bytes:
            raise ValueError("max_bytes must be at least twice min_bytes")
        return self


class Grid(Spec):
    """`params` as a mapping: every combination of the values."""

    params: dict[ParamName, Values] = Field(default={})


class Rows(Spec):
    """`params` as a list of mappings: those combinations."""

    params: Annotated[list[dict[ParamName, Param]], Field(min_length=1)]


class Repeats(Spec):
    """The keys of a case that do not depend on its `params`."""

    dtypes: Several[DTypeName] | None = None
    random: RandomSpec | None = None
    sizes: dict[Text, dict[str, Any] | Literal["skip"]] | None = Field(
        default=None, description="For each `size`, keys that replace the case's own; or skip."
    )


_ROLE_TYPES: dict[Role, Any] = {
    **dict.fromkeys(("data", "operand", "condition", "weights", "index", "offsets"), OperandField),
    "indices": Annotated[list[OperandField | None], Field(min_length=1)],
    "dim": Dims,
    "dims": Dims,
    "flag": Flag,
    "keepdim": Flag,
    "reduce": Annotated[str, one_of("reduce", REDUCTIONS)],
    "mode": Annotated[str, one_of("mode", MODES)],
    "out": Annotated[OperandField, Field(description="Default: contiguous.")],
}
ROLES = {name: role for op in OPS.values() for name, role in op.roles.items()}
_FIELDS: dict[str, Any] = {name: (_ROLE_TYPES[role] | None, None) for name, role in ROLES.items()}
_OpArguments: Any = create_model("OpArguments", __base__=Repeats, **_FIELDS)


class CaseSpec(_OpArguments):  # type: ignore[misc]
    """One op on one set of layouts, for each point of `params` and each dtype."""

    name: Text = Field(description="With {param} for each param that varies.")
    op: Annotated[str, one_of("op", [*OPS, "region"])]
    label: Text | None = Field(default=None, description="The results' shape column, with {param}.")
    params: dict[str, list[int | str] | int | str] | list[dict[str, int | str]] | None = Field(
        default=None, description="A mapping is a product; a list of mappings is those rows."
    )
    allocate: Flag | None = Field(default=None, description="Default: the setting.")
    order: Order | None = Field(default=None, description="Default: the setting.")
    calls: Positive | None = Field(default=None, description="How often your program calls this.")
    fn: Filled | None = Field(default=None, description="A region's file.py:name or module:name.")
    init: Annotated[Plain, AfterValidator(_container)] = Field(
        default=None, description="The arguments of a region's constructor: a list, or a mapping."
    )
    args: list[OperandField | None] | None = None
    kwargs: dict[ParamName, OperandField | None] | None = None


def _variable_name(name: str) -> str:
    if "=" in name:
        raise ValueError("write a variable as NAME: value")
    return name


def _variable_value(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError('expected text; "" is an empty value')
    return value


class BackendSpec(Spec):
    """A backend under a name of your choice."""

    name: Text
    use: Text | None = Field(
        default=None,
        description="A .py, .rs or .so file, a module or a built-in. Default: name.",
    )
    env: dict[
        Annotated[Text, AfterValidator(_variable_name)],
        Annotated[str, BeforeValidator(_variable_value, json_schema_input_type=str | float | bool)],
    ] = Field(default={})
    options: dict[ParamName, Plain] = Field(default={}, description="For its `configure`.")
    python: Text | None = Field(default=None, description="Another interpreter, which has torch.")
    optional: Flag = Field(default=False, description="If it cannot be had, skip its cells.")
    build: Text | None = Field(default=None, description="A command, run in the config's folder.")
    dependencies: dict[Text, Text | dict[Text, Text | list[Text]]] = Field(
        default={}, description="For a .rs file: as in Cargo.toml."
    )
    features: Annotated[list[Text], COMMAS] = Field(default=[], description="For a .rs file.")
    rustflags: Text | None = Field(default=None, description="For a .rs file.")


def _bare_name(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


BackendField = Annotated[
    BackendSpec, BeforeValidator(_bare_name, json_schema_input_type=str | BackendSpec)
]


class FileSpec(Spec):
    """The top level of a file."""

    name: Text | None = Field(default=None, description="Default: the file's name.")
    backends: Annotated[list[BackendField], Field(min_length=1), COMMAS] | None = Field(
        default=None, description="Default: every built-in but torch-compile."
    )
    baseline: Text | None = Field(default=None, description="Default: the first backend.")
    devices: Several[DeviceName] | None = Field(default=None, description="Default: those present.")
    threads: Threads = Field(
        default=[1, "max"], description="Counts and max, or sweep: 1, 2, 4 ... max."
    )
    dtypes: Several[DTypeName] | None = Field(default=None, description="Default: f32.")
    timeout: float = Field(
        default=120, gt=0, le=limits.TIMEOUT_SECONDS, description="Seconds for a cell."
    )
    cache: Annotated[Literal["warm", "cold"], one_of("cache", ["warm", "cold"])] | None = Field(
        default=None, description="Default: warm on cpu, cold on cuda."
    )
    seed: Natural | None = Field(default=None, description="Default: 0.")
    allocate: Flag | None = Field(
        default=None, description="Time calls that make their own results, page faults included."
    )
    order: Order | None = Field(default=None, description="F makes operands column-major.")
    size: Text | None = Field(default=None, description="Which of its cases' `sizes` to take.")
    include: Annotated[list[Text], COMMAS] = Field(
        default=[], description="Files or shipped suites whose cases to add."
    )
    cases: list[Any] = Field(default=[])
    """Each is validated apart, once for each point of its `params`."""


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a config, for editors."""

    class Config(FileSpec):
        """A stridebench config."""

        cases: list[CaseSpec] = Field(default=[])

    return {"$schema": GenerateJsonSchema.schema_dialect, **Config.model_json_schema()}
