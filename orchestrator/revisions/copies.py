"""A backend and its regions as of a commit, built from a copy in the user's cache."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.building import built_backend
from orchestrator.building.cache import cache_folder, exclusively
from orchestrator.config.backends import as_defined_in
from orchestrator.config.paths import find_config
from orchestrator.config.suite import Backend, Suite
from orchestrator.machine import Machine
from orchestrator.results import RunError
from orchestrator.revisions import own_kernels
from orchestrator.revisions.git import Commit, Repository
from orchestrator.revisions.sources import dependencies, lives_in
from orchestrator.running.identity import region_source
from runners.worker.case import Case
from runners.worker.identity import digest
from runners.worker.relocation import OURS, is_within, relocated


class Absent(RunError):
    """The commit does not have the backend yet."""


def as_of(suite: Suite, repository: Repository, commit: Commit) -> Suite:
    """For a suite of one backend. Raises `RunError` if that does not build."""
    home = cache_folder() / "commits" / digest([bytes(repository.root)]) / commit.id
    copy = home / "beside" / repository.root.name
    with exclusively(home):
        if not (home / "exported").exists():
            repository.export(commit.id, copy)
            _link_neighbours(repository.root, copy)
            (home / "exported").touch()
        moved = {str(repository.root): str(copy)}
        (backend,) = suite.backends
        if lives_in(repository, backend):
            config = find_config(suite.source, Path()).resolve()
            then = as_defined_in(Path(relocated(str(config), moved)), config, backend)
            backend = _built(then or backend, repository, commit, moved, listed=bool(then))
    cases = tuple(_moved_region(case, moved) for case in suite.cases)
    return replace(suite, backends=(replace(backend, moved=moved | backend.moved),), cases=cases)


def _link_neighbours(root: Path, copy: Path) -> None:
    """A path dependency such as `../other` must lead from the copy to where it always did."""
    with suppress(PermissionError):
        for neighbour in root.parent.iterdir():
            with suppress(FileExistsError):
                (copy.parent / neighbour.name).symlink_to(neighbour)


def _built(
    backend: Backend, repository: Repository, commit: Commit, moved: dict[str, str], listed: bool
) -> Backend:
    (copy,) = map(Path, moved.values())
    use = _moved_file(backend, moved)
    if os.path.isabs(use) and not (backend.build or os.path.exists(use)):
        raise Absent(f"it has no {Path(use).name}")
    folder = backend.folder and relocated(backend.folder, moved)
    Path(folder or copy).mkdir(parents=True, exist_ok=True)
    if backend.build and not is_within(folder, copy):
        raise RunError(f"backend {backend.name}: its `build:` runs outside git; move the config in")
    crates = {
        name: each | {"path": relocated(each["path"], moved)}
        for name, each in backend.dependencies.items()
        if isinstance(each, dict) and "path" in each
    }
    paths = {
        name: os.pathsep.join(relocated(entry, moved) for entry in value.split(os.pathsep))
        for name, value in backend.env.items()
        if name in ("LD_LIBRARY_PATH", "LD_PRELOAD")
    }
    ours = {}
    if OURS.parent == repository.root and any(is_within(at, OURS) for at in dependencies(backend)):
        ours = {str(OURS): str(own_kernels.built(repository, commit, copy))}
    there = replace(
        backend,
        use=use,
        folder=folder,
        env=backend.env | paths,
        dependencies=backend.dependencies | crates,
        optional=False,
        moved=ours,
    )
    try:
        return _built_once(there, copy)
    except RunError as error:
        raise (RunError if listed else Absent)(str(error)) from None


def _built_once(backend: Backend, copy: Path) -> Backend:
    """Cargo knows by itself what is built, but a `build:` command may not."""
    if not (backend.build and backend.use.endswith(".so") and is_within(backend.use, copy)):
        return built_backend(backend)
    record = copy.parent.with_name(digest([os.fsencode(backend.use)]))
    how = repr([backend.build, backend.env, Machine.here().cpu])
    if not (record.exists() and record.read_text() == how and os.path.exists(backend.use)):
        # One that was committed may be out of date, and look new to `make`.
        for stale in (record, Path(backend.use)):
            stale.unlink(missing_ok=True)
        built_backend(backend)
        record.write_text(how)
    return backend


def _moved_file(backend: Backend, moved: dict[str, str]) -> str:
    """An adapter may be younger than the code that it calls, and is then the working tree's.

    A module keeps its name, and the worker finds it in the copy.
    """
    if not os.path.isabs(backend.use):
        return backend.use
    if backend.build or os.path.exists(there := relocated(backend.use, moved)):
        return relocated(backend.use, moved)
    called = {relocated(name, moved): name for name in map(str, dependencies(backend))}
    older = any(then != now and os.path.exists(then) for then, now in called.items())
    return backend.use if older else there


def _moved_region(case: Case, moved: dict[str, str]) -> Case:
    if not (source := region_source(case)):
        return case
    fn = _moved_file(Backend("", source), moved) + str(case.arguments["fn"]).removeprefix(source)
    return replace(case, arguments=case.arguments | {"fn": fn})
