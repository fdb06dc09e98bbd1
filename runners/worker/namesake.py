"""Lets a backend import another package that is also called `runners`.

It may be the user's own, or another build of this one. It is loaded under an alias, to which the
import statements of everybody's code but ours are turned.
"""

import builtins
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import runners
from runners.worker.backends import BUILT_IN

NAME, ALIAS = "runners", "stridebench_other_runners"
_OURS = Path(runners.__file__).resolve().parent
COMPILED = ("rust", "triton", "strided-kernel")
"""The built-in backends whose kernels are part of a build, and so come from the other one."""


def admit(use: str) -> str:
    """Returns what to load for a backend's `use`. With no namesake, nothing changes."""
    beside = [str(Path(use).parent)] if Path(use).is_absolute() else []
    if (theirs := _find([*sys.path, *beside])) is None:
        return use
    sys.meta_path.insert(0, _Alias(theirs))
    runners.__path__ += _folders(theirs)  # for imports by name, as of a region's `fn`
    plain = builtins.__import__

    def turned(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if not level and name.partition(".")[0] == NAME:
            ours = Path((globals or {}).get("__file__") or "/").resolve().is_relative_to(_OURS)
            parts = name.split(".")[1:2] or fromlist or ()
            if not ours and not (parts and all(_only_ours(theirs, part) for part in parts)):
                alias = ALIAS + name.removeprefix(NAME)
                module = plain(alias, globals, locals, fromlist, level)
                if fromlist == []:  # an extension's import, which then looks up the name it gave
                    sys.modules.setdefault(name, sys.modules[alias])
                return module
        return plain(name, globals, locals, fromlist, level)

    builtins.__import__ = turned
    top, *parts = BUILT_IN.get(use, use).split(".")
    if top != NAME or (parts and _only_ours(theirs, parts[0])):
        return use
    if use in BUILT_IN and not (use in COMPILED and _is_build(theirs)):
        return use
    return ".".join([ALIAS, *parts])


def _find(path: Sequence[str]) -> ModuleSpec | None:
    """The first other `runners`. Another build counts only if it was put before this one."""
    behind = False
    for entry in path:
        if spec := PathFinder.find_spec(NAME, [entry]):
            if Path(entry, NAME).resolve() == _OURS:
                behind = True
            elif not (behind and _is_build(spec)):
                # A namespace package's folders would follow later changes to the path.
                if spec.submodule_search_locations is not None:
                    spec.submodule_search_locations = [str(Path(entry, NAME))]
                return spec
    return None


def _folders(spec: ModuleSpec) -> list[str]:
    return spec.submodule_search_locations or []


def _is_build(spec: ModuleSpec) -> bool:
    return any(Path(folder, "_native.pyi").exists() for folder in _folders(spec))


def _only_ours(theirs: ModuleSpec, part: str) -> bool:
    def has(folders: list[str]) -> bool:
        return PathFinder.find_spec(part, folders) is not None

    return has([str(_OURS)]) and not has(_folders(theirs))


class _Alias:
    def __init__(self, theirs: ModuleSpec) -> None:
        self._theirs = theirs

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name != ALIAS:
            return None
        if self._theirs.origin is not None:
            return importlib.util.spec_from_file_location(ALIAS, self._theirs.origin)
        spec = ModuleSpec(ALIAS, None, is_package=True)
        spec.submodule_search_locations = _folders(self._theirs)
        return spec
