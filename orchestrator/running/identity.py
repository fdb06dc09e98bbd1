"""What a case means and what it was measured with, apart from names, comments and paths."""

import hashlib
import importlib.metadata
import importlib.util
import json
import platform
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from _stridebench import ROOT
from orchestrator.config.suite import Backend, Suite
from orchestrator.measuring.environment import search_path
from runners.worker.arena import arguments_with, operands
from runners.worker.backends import BUILT_IN
from runners.worker.case import Case, Operand


def case_key(case: Case) -> str:
    found = dict(operands(case))
    arguments = arguments_with(case, lambda name: _meaning(found[name]))
    if case.op == "region":
        module, _, function = arguments["fn"].rpartition(":")
        arguments["fn"] = [_code_digest(module, tuple(search_path({}))), function]
    if case.allocate:
        arguments["allocate"] = True
    return _digest([json.dumps([case.op, case.dtype, arguments]).encode()])


def conditions(suite: Suite, machine: str) -> dict[str, Any]:
    """What must stay the same for a resumed run to be one run."""
    return {
        "the machine": machine,
        "the list of backends": sorted(backend.name for backend in suite.backends),
        **{f"backend {backend.name}": _fingerprint(backend) for backend in suite.backends},
        **{f"the version of {name}": version for name, version in versions().items()},
        **{
            f"`{setting}`": json.dumps(getattr(suite, setting))
            for setting in ("baseline", "devices", "threads", "cache", "seed", "runs", "warmups")
        },
    }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("stridebench", "torch", "triton", "numpy"):
        with suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def _meaning(operand: Operand) -> list[Any]:
    meaning: list[Any] = [*operand.layout[:3], operand.offset]
    if indices := operand.indices:
        meaning += [indices.high, indices.pattern, indices.file and _file_digest(indices.file)]
    return meaning


def _fingerprint(backend: Backend) -> str:
    module = BUILT_IN.get(backend.use, backend.use)
    paths = [tuple(search_path(backend.env))]
    if module.partition(".")[0] == "runners":  # ours is there too, behind any namesake
        paths.append((str(ROOT),))
    code = "".join(dict.fromkeys(_code_digest(module, path) for path in paths))
    settings = [backend.use if backend.use in BUILT_IN else None, sorted(backend.env.items())]
    return _digest([code.encode(), json.dumps(settings).encode()])


def _code_digest(module: str, path: tuple[str, ...]) -> str:
    """Of a file with the modules beside it that it imports, or of a module's whole package."""
    files = _with_neighbours(Path(module)) if Path(module).is_absolute() else _package(module, path)
    return _digest(_file_digest(str(file)).encode() for file in sorted(files))


def _with_neighbours(file: Path) -> set[Path]:
    finder = ModuleFinder([str(file.parent)])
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


def _file_digest(name: str) -> str:
    status = Path(name).stat()
    return _content_digest(name, status.st_mtime_ns, status.st_size)


@cache
def _content_digest(name: str, *_version: int) -> str:
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
