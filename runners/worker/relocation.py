"""Has a worker import a repository's modules from a copy of it, made at another revision."""

import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

OURS = Path(__file__).resolve().parents[1]


def is_within(path: str | Path, folder: str | Path) -> bool:
    """A Python environment that lies in a repository is no part of it."""
    path, folder = Path(os.path.realpath(path)), Path(folder)
    if not path.is_relative_to(folder):
        return False
    between = (at for at in (path, *path.parents) if at != folder and at.is_relative_to(folder))
    return not any(
        at.name == "site-packages" or (at / "pyvenv.cfg").exists() or (at / "conda-meta").exists()
        for at in between
    )


def relocated(path: str, moved: Mapping[str, str]) -> str:
    for folder, copy in moved.items():
        if is_within(path, folder) and not is_within(path, copy):
            return str(copy / Path(os.path.realpath(path)).relative_to(folder))
    return path


def redirect(moved: Mapping[str, str]) -> None:
    """`moved` gives each folder's copy. If it names our own package, that is another build."""
    if not moved:
        return
    # What a copy lacks, such as a library that git ignores, is still found behind it.
    sys.path[:] = dict.fromkeys(
        each
        for entry in sys.path
        for each in (entry if Path(entry) == OURS.parent else relocated(entry, moved), entry)
    )
    if build := moved.get(str(OURS)):
        sys.path.insert(0, os.path.dirname(build))
    sys.meta_path.insert(0, _Finder(moved))
    # PyTorch keeps the extensions that it compiles by name, whichever source they came from.
    os.environ["TORCH_EXTENSIONS_DIR"] = os.path.join(next(iter(moved.values())), ".extensions")


class _Finder:
    """For what is not found through `sys.path`, as with most editable installs."""

    def __init__(self, moved: Mapping[str, str]) -> None:
        self._moved = moved

    def find_spec(self, name: str, *arguments: Any, **named: Any) -> ModuleSpec | None:
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, *arguments, **named) for f in others)), None)
        if not (spec and spec.has_location and spec.origin) or name.startswith(f"{OURS.name}."):
            return spec
        if (there := relocated(spec.origin, self._moved)) == spec.origin:
            return spec
        place = Path(there).parent if spec.submodule_search_locations else Path(there)
        found = PathFinder.find_spec(name, [str(place.parent)])
        if found and found.has_location:
            return found
        if os.path.isfile(there):  # installed under another name than its folder's
            return spec_from_file_location(name, there)
        if not there.endswith(".py"):
            raise ImportError(f"{place.name} is not in git; give the backend a `build:` to make it")
        return spec
