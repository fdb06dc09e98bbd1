"""Resolves a config's `backends` and `baseline`."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.config.files import File, read_all
from orchestrator.config.model import BackendSpec
from orchestrator.config.overrides import Options
from orchestrator.config.paths import beside
from orchestrator.config.problems import COMMAND_LINE, Invalid, Problems, unknown
from orchestrator.config.suite import Backend
from runners.worker.backends import BUILT_IN

DEFAULT = [name for name in BUILT_IN if name != "torch-compile"]
"""Compiling takes seconds for each case, so that one has to be asked for."""


def choose(file: File, options: Options, problems: Problems) -> tuple[list[Backend], str]:
    """The backends to run and the baseline's name."""
    listed = _listed(file, problems)
    baseline = file.spec.baseline
    if "backends" in file.refused:
        return [], ""
    if baseline is not None and baseline not in listed:
        problems.add(file.location.at("baseline"), unknown("backend", baseline, listed))
    known = {name: Backend(name, name) for name in BUILT_IN} | listed
    chosen = []
    for position, name in enumerate(options.backends or listed):
        if name in known:
            chosen.append(known[name])
        else:
            problems.add(COMMAND_LINE.at("backends", position), unknown("backend", name, known))
    preferred = options.baseline or baseline or next(iter(listed))
    order = [backend.name for backend in chosen]
    if options.baseline and order and preferred not in order:
        problems.add(COMMAND_LINE.at("baseline"), unknown("backend of this run", preferred, order))
    return chosen, preferred if preferred in order or not order else order[0]


def as_defined_in(copy: Path, config: Path, backend: Backend) -> Backend | None:
    """The backend as `copy`, another revision of the config, has it. Paths start from `config`."""
    for file in read_all(copy, Problems())[-1:]:
        for spec in (spec for spec in file.spec.backends or () if spec.name == backend.name):
            with suppress(Invalid):  # as an optional one, it may name files that have gone since
                lenient = spec.model_copy(update={"optional": True})
                return _resolved(lenient, replace(file, path=config))
    return None


def _listed(file: File, problems: Problems) -> dict[str, Backend]:
    listed: dict[str, Backend] = {}
    for position, spec in enumerate(file.spec.backends or [BackendSpec(name=n) for n in DEFAULT]):
        listed_before = spec.name in listed
        listed[spec.name] = Backend(spec.name, spec.name)
        with problems.catching(file.location.at("backends", position)):
            if spec.name == "limit":
                raise Invalid("`limit` is the name of the streaming pass in results; pick another")
            if listed_before:
                raise Invalid(f"a second backend named {spec.name!r}; give each its own `name`")
            if "," in spec.name:
                raise Invalid("a name with a comma could not be given to --backends; remove it")
            listed[spec.name] = _resolved(spec, file)
    return listed


def _resolved(spec: BackendSpec, file: File) -> Backend:
    use, folder = _use(spec, file), beside(file.path.parent, ".")
    for key in ("dependencies", "features", "rustflags"):
        if getattr(spec, key) and not use.endswith(".rs"):
            raise Invalid("is only for a backend that is a .rs file; remove it", key)
    if spec.python and use.endswith((".rs", ".so")):
        raise Invalid("a native backend runs in no Python; remove it", "python")
    if spec.options and (use.endswith((".rs", ".so")) or use in DEFAULT):
        raise Invalid("are only for torch-compile, and Python backends of your own", "options")
    return Backend(
        spec.name,
        use,
        spec.env,
        python=spec.python and _interpreter(spec.python, folder, spec.optional),
        optional=spec.optional,
        folder=str(folder),
        build=spec.build,
        dependencies={name: _dependency(each, folder) for name, each in spec.dependencies.items()},
        features=tuple(spec.features),
        rustflags=spec.rustflags,
        options=spec.options,
    )


def _interpreter(name: str, folder: Path, optional: bool) -> str:
    # Links are not followed: a virtual environment's Python is known by where its link lies.
    path = os.path.abspath(folder / os.path.expanduser(name)) if os.sep in name else name
    if (found := shutil.which(path)) is None and not optional:
        raise Invalid(f"there is no program {path}; paths start from the config's folder", "python")
    return found or path


def _dependency(spec: str | dict[str, Any], folder: Path) -> Any:
    if isinstance(spec, str):
        return spec
    found = dict(spec)
    if isinstance(found.get("path"), str):
        found["path"] = str(beside(folder, found["path"]))
    for key in found.keys() & {"default-features", "default_features", "optional"}:
        found[key] = {"true": True, "false": False}.get(str(found[key]).lower(), found[key])
    return found


def _use(spec: BackendSpec, file: File) -> str:
    if spec.use is None:
        if spec.name not in BUILT_IN:
            own = "your own is written {name: mine, use: my_kernels.py}"
            raise Invalid(f"{unknown('built-in backend', spec.name, BUILT_IN)} ({own})")
        return spec.name
    if spec.use.endswith((".py", ".rs", ".so")):
        path = beside(file.path.parent, spec.use)
        if not (os.path.isfile(path) or spec.build or spec.optional):
            raise Invalid(f"there is no file {path}; paths start from the config's folder", "use")
        return str(path)
    if spec.use not in BUILT_IN and not all(part.isidentifier() for part in spec.use.split(".")):
        names = ", ".join(BUILT_IN)
        message = f"{spec.use!r} is not a .py, .rs or .so file, a module or one of {names}"
        raise Invalid(message, "use")
    return spec.use
