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


def as_of(suite: Suite, repository: Repository, commit: Commit, afresh: bool = False) -> Suite:
    """For a suite of one backend. Raises `RunError` if that does not build.

    `afresh` runs a `build:` again, since the compiler or a file outside git may have changed.
    """
    home = cache_folder() / "commits" / digest([bytes(repository.root)]) / commit.id
    copy = home / "beside" / repository.root.name
    with exclusively(home):
        repository.export(commit.id, copy)
        _link_neighbours(repository.root, copy)
        moved = {str(repository.root): str(copy)}
        (backend,) = suite.backends

        def former(name: str) -> str:
            lacking = os.path.isabs(name) and not os.path.exists(relocated(name, moved))
            return repository.former(name, commit.id) if lacking else name

        if lives_in(repository, backend):
            config = former(str(find_config(suite.source, Path()).resolve()))
            then = _entry(backend, Path(config), moved)
            there = _moved(
                then or replace(backend, use=former(backend.use)), repository, commit, moved
            )
            try:
                backend = _built_once(there, copy, afresh)
            except RunError as error:
                raise (RunError if then else Absent)(str(error)) from None
    sources = {source for case in suite.cases if (source := region_source(case))}
    files = {each: _moved_file(Backend("", former(each)), moved) for each in sources}
    cases = tuple(_moved_region(case, files) for case in suite.cases)
    return replace(suite, backends=(replace(backend, moved=moved | backend.moved),), cases=cases)


def stand_ins(old: Suite, repository: Repository) -> list[str]:
    """The working tree's files that a suite from `as_of` runs, for want of older ones."""
    (backend,) = old.backends
    names = {backend.use, *filter(None, map(region_source, old.cases))}
    files = (name for name in names if os.path.isabs(name))
    todays = (name for name in files if relocated(name, backend.moved) != name)
    return sorted(os.path.relpath(name, repository.root) for name in todays)


def _entry(backend: Backend, config: Path, moved: dict[str, str]) -> Backend | None:
    """In the revision's config. A link may have led elsewhere then, so the copy's are followed."""
    (copy,) = moved.values()
    older = Path(relocated(str(config), moved))
    then, linked = (as_defined_in(older, start, backend) for start in (config, older))
    if not (then and linked):
        return then

    def is_copied(path: str) -> bool:
        return os.path.isabs(path) and os.path.exists(path) and is_within(path, copy)

    crates = {
        name: each
        for name, each in linked.dependencies.items()
        if isinstance(each, dict) and is_copied(each.get("path", ""))
    }
    use = linked.use if is_copied(linked.use) else then.use
    return replace(then, use=use, dependencies=then.dependencies | crates)


def _link_neighbours(root: Path, copy: Path) -> None:
    """A path dependency such as `../other` must lead from the copy to where it always did."""
    with suppress(PermissionError):
        for neighbour in root.parent.iterdir():
            with suppress(FileExistsError):
                (copy.parent / neighbour.name).symlink_to(neighbour)


def _moved(
    backend: Backend, repository: Repository, commit: Commit, moved: dict[str, str]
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
    return replace(
        backend,
        use=use,
        folder=folder,
        env=backend.env | paths,
        dependencies=backend.dependencies | crates,
        optional=False,
        moved=ours,
    )


def _built_once(backend: Backend, copy: Path, afresh: bool) -> Backend:
    """Cargo knows by itself what is built, but a `build:` command may not."""
    if not (backend.build and backend.use.endswith(".so") and is_within(backend.use, copy)):
        return built_backend(backend)
    record = copy.parent.with_name(digest([os.fsencode(backend.use)]))
    how = repr([backend.build, backend.env, Machine.here().cpu])
    if afresh or not (
        record.exists() and record.read_text() == how and os.path.exists(backend.use)
    ):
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


def _moved_region(case: Case, files: dict[str, str]) -> Case:
    if not (source := region_source(case)):
        return case
    fn = files[source] + str(case.arguments["fn"]).removeprefix(source)
    return replace(case, arguments=case.arguments | {"fn": fn})
