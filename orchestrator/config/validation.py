"""Runs a pydantic model over part of a config, and words its errors for the config's author."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from orchestrator.config.expressions import Params
from orchestrator.config.problems import Keys, Location, Problems


class Spec(BaseModel):
    """A mapping in a config. A key with nothing after it counts as left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


S = TypeVar("S", bound=Spec)

EXPECTED = {"list_type": "a list", "dict_type": "a mapping", "model_type": "a mapping"}


def validate(
    model: type[S],
    data: object,
    location: Location,
    problems: Problems,
    params: Params | None = None,
) -> S | None:
    """`data` as a `model`, or None once its problems are recorded."""
    try:
        return model.model_validate(data, context=params)
    except ValidationError as error:
        details = error.errors(include_url=False)
    for detail in sorted(details, key=lambda detail: detail["type"] == "missing"):
        here = location.at(*_as_written(data, detail["loc"]))
        if detail["type"] == "extra_forbidden":
            problems.add_unknown_key(here, _known_keys(model, detail["loc"]))
        elif detail["type"] == "missing":
            problems.add_missing_key(here, "is missing; add it")
        else:
            problems.add(here, _message(detail))
    return None


def salvage(
    model: type[S], data: dict[str, Any], location: Location, problems: Problems
) -> tuple[S, set[str]]:
    """A `model` of the sound keys of `data`, so that checking can go on; and the other keys."""
    refused = {key for key in data if validate(model, {key: data[key]}, location, problems) is None}
    return model.model_validate({key: data[key] for key in data if key not in refused}), refused


def _message(detail: ErrorDetails) -> str:
    kind, value = detail["type"], detail["input"]
    if kind == "value_error":
        return str(detail["ctx"]["error"])
    if kind == "too_short":
        return "is empty; list at least one"
    if kind == "too_long":
        return f"has {len(value)} items, over the limit of {detail['ctx']['max_length']}"
    found = {list: "a list", dict: "a mapping", type(None): "nothing"}.get(type(value))
    wanted = f"expected {EXPECTED[kind]}" if kind in EXPECTED else detail["msg"]
    return f"{wanted.replace('Input should', 'must')}; found {found or repr(value)[:60]}"


def _known_keys(model: type[Spec], keys: Keys) -> list[str]:
    """The keys allowed in the mapping that holds the last of `keys`."""
    for before, key in pairwise(("", *keys[:-1])):
        if isinstance(key, str) and before != "kwargs":  # whose own keys are the user's
            model = next(_specs_in(model.model_fields[key].annotation))
    return list(model.model_fields)


def _specs_in(annotation: object) -> Iterator[type[Spec]]:
    if isinstance(annotation, type) and issubclass(annotation, Spec):
        yield annotation
    for argument in get_args(annotation):
        yield from _specs_in(argument)


def _as_written(data: Any, keys: Keys) -> Keys:
    """`keys` without the steps that short forms leave out, like `shape` in `lhs: [2, 3]`."""
    written = []
    for key in keys:
        if isinstance(data, dict) and isinstance(key, str):
            data = data.get(key)
        elif isinstance(data, list) and isinstance(key, int):
            data = data[key]
        else:
            continue
        written.append(key)
    return tuple(written)
