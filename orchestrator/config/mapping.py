"""A config that is given as a Python mapping. It is turned into YAML, and read like any other."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from orchestrator.config import limits
from orchestrator.config.problems import Invalid, Location, Problems

PATH = Path("<config>")
"""Stands for its file, so that paths in it start from the working directory."""

_ADVICE = "define it at the top level of a .py file, and import it from there"


def as_yaml(config: Mapping[str, Any], problems: Problems) -> bytes:
    plain = _plain({"name": "config", **config}, Location(str(PATH)), problems)
    return str(yaml.safe_dump(plain, sort_keys=False, default_flow_style=False)).encode()


def _plain(value: Any, location: Location, problems: Problems) -> Any:
    keys = location.keys
    with problems.catching(location):
        if len(keys) > limits.NESTING:
            raise Invalid(f"nested deeper than the limit of {limits.NESTING} levels")
        if isinstance(value, ModuleType):
            use = _importable(vars(value))
            is_backend = keys[0] == "backends" and len(keys) == 2
            return {"name": value.__name__.rpartition(".")[2], "use": use} if is_backend else use
        if callable(value):
            if keys[-1] != "fn":
                advice = "a backend is a module, and a function is the `fn` of a region"
                raise Invalid(f"cannot be a {type(value).__name__}; {advice}")
            return _named(value)
        if isinstance(value, Mapping):
            return {str(k): _plain(v, location.at(str(k)), problems) for k, v in value.items()}
        if isinstance(value, list | tuple | range):
            return [_plain(v, location.at(at), problems) for at, v in enumerate(value)]
        return _scalar(value)
    return None


def _scalar(value: Any) -> Any:
    if getattr(value, "shape", ()) != ():
        advice = "give its shape, and any values that matter as a .npy `file`"
        raise Invalid(f"a {type(value).__name__} cannot reach a worker; {advice}")
    value = value.item() if hasattr(value, "item") else value
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str | complex) or type(value).__name__ in ("dtype", "device"):
        return str(value).strip("()") if isinstance(value, complex) else str(value)
    raise Invalid(f"a {type(value).__name__} cannot reach a worker; give numbers, text and lists")


def _named(value: Any) -> str:
    """The `fn` under which a worker finds this very object."""
    home = getattr(value, "__globals__", None)
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    own = [each for each in (home, module and vars(module)) if each]
    others = [vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType]
    for members, name in _holders(value, [*own, *others]):
        try:
            return f"{_importable(members)}:{name}"
        except Invalid:
            continue
    if hasattr(value, "__qualname__"):
        raise Invalid(f"a worker cannot import {value.__qualname__}; {_ADVICE}")
    made = f"this {type(value).__name__} exists only here"
    raise Invalid(f"{made}; give a module's class with `init`, or {_ADVICE}")


def _holders(value: Any, spaces: list[dict[str, Any]]) -> Iterable[tuple[dict[str, Any], str]]:
    for members in spaces:
        yield from ((members, name) for name, held in list(members.items()) if held is value)


def _importable(members: dict[str, Any]) -> str:
    """A module's name if importing that finds it, or else its file."""
    name, file = str(members.get("__name__")), str(members.get("__file__") or "")
    if name == "__main__" or not os.path.isfile(file):
        raise Invalid(f"a worker cannot import {name}; put it in a .py file, and import that")
    top = name.partition(".")[0]
    found = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    if found and (found.origin == file or top != name):
        return name
    if not file.endswith(".py"):
        raise Invalid(f"a worker cannot import {name}; add its folder to sys.path")
    return os.path.abspath(file)
