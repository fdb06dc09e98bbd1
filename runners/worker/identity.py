"""What a backend runs: its libraries' versions, and a digest of its code or binary.

`python -m runners.worker.identity USE` prints that as JSON, for another interpreter's backend.
"""

import hashlib
import importlib.metadata
import importlib.util
import json
import platform
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from modulefinder import Module, ModuleFinder
from pathlib import Path
from typing import Any

from runners.worker import linux
from runners.worker.backends import BUILT_IN

LIBRARIES = ("torch", "triton", "numpy")
_ROOT = str(Path(__file__).resolve().parents[2])


def versions(path: Sequence[str], names: Iterable[str] = LIBRARIES) -> dict[str, str]:
    """Of Python, and of the libraries that it would import from `path`."""
    found = {"python": platform.python_version()}
    for name in names:
        if first := next(iter(importlib.metadata.distributions(name=name, path=list(path))), None):
            found[name] = first.version
    return found


def backend_digest(use: str, path: Sequence[str]) -> str:
    module, paths = BUILT_IN.get(use, use), [tuple(path)]
    if module.partition(".")[0] == "runners":  # ours is there too, behind any namesake
        paths.append((_ROOT,))
    if use in ("torch", "numpy"):  # a change to our kernels is none to these
        module = str(Path(_ROOT, *module.split(".")).with_suffix(".py"))
    found = dict.fromkeys(code_digest(module, each) for each in paths)
    # What a built-in runs is told by its name and its library's version as well.
    named = [use, versions(path, ["torch"]).get("torch", "")] if use in BUILT_IN else []
    return digest(each.encode() for each in (*found, *named))


def code_digest(module: str, path: tuple[str, ...]) -> str:
    """Of a file with the modules or libraries of its own, or of a module's whole package."""
    return digest(file_digest(str(file)).encode() for file in sorted(code_files(module, path)))


def code_files(module: str, path: tuple[str, ...]) -> set[Path]:
    return _with_neighbours(Path(module)) if Path(module).is_absolute() else _package(module, path)


class _Finder(ModuleFinder):
    """The standard one crashes on a package with no `__init__.py`."""

    def import_module(self, partname: str, fqname: str, parent: Any) -> Module | None:
        spec = PathFinder.find_spec(partname, (parent.__path__ or []) if parent else self.path)
        if spec is None or spec.has_location:
            return super().import_module(partname, fqname, parent)
        package = self.add_module(fqname)
        vars(package)["__path__"] = list(spec.submodule_search_locations or ())
        return package


def _with_neighbours(file: Path) -> set[Path]:
    if file.suffix == ".so":
        return {each for each in (file, *linux.linked_libraries(file)) if each.is_file()}
    finder = _Finder([str(file.parent)])
    with suppress(SyntaxError, ImportError, OSError):  # its worker will say what is wrong with it
        finder.run_script(str(file))
    names = (getattr(module, "__file__", None) for module in finder.modules.values())
    return {Path(name) for name in (file, *names) if name and Path(name).is_file()}


def _package(module: str, path: tuple[str, ...]) -> set[Path]:
    top = module.partition(".")[0]
    spec = PathFinder.find_spec(top, list(path)) or importlib.util.find_spec(top)
    if spec is None:
        return set()
    if spec.submodule_search_locations is None:
        return {Path(spec.origin)} if spec.has_location and spec.origin else set()
    folders = map(Path, spec.submodule_search_locations)
    return {file for at in folders for file in at.rglob("*") if file.suffix in (".py", ".so")}


def file_digest(name: str) -> str:
    status = Path(name).stat()
    return _content_digest(name, status.st_ctime_ns, status.st_ino, status.st_size)


@cache
def _content_digest(name: str, *_version: int) -> str:
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


if __name__ == "__main__":
    print(json.dumps([versions(sys.path), backend_digest(sys.argv[1], sys.path)]))
