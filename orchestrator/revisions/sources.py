"""Which of a suite's cells run code that lives in a repository."""

import ast
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.config.suite import Backend, Suite
from orchestrator.measuring.environment import search_path
from orchestrator.results import RunError
from orchestrator.revisions.git import Repository
from orchestrator.running.identity import region_source
from runners.worker.backends import BUILT_IN
from runners.worker.identity import code_files
from runners.worker.namesake import COMPILED
from runners.worker.relocation import OURS, is_within


def gated(suite: Suite, repository: Repository) -> tuple[list[Suite], list[str]]:
    """A suite for each backend with the cases to gate it on, and notes on those that have none.

    A backend of the repository has every case. Any other has the repository's regions.
    """
    sources = {source for case in suite.cases if (source := region_source(case))}
    own = {each for each in sources if lives_in(repository, Backend("", each))}
    regions = tuple(case for case in suite.cases if region_source(case) in own)
    parts, notes = [], []
    for backend in suite.backends:
        inside = lives_in(repository, backend)
        if cases := suite.cases if inside else regions:
            parts.append(replace(suite, backends=(backend,), baseline=backend.name, cases=cases))
        if not inside and backend.use not in BUILT_IN:
            notes.append(f"{backend.name} is the same on both sides: its code is not in this git.")
    if not parts:
        raise RunError(
            f"no backend or region of {suite.source} has its code in {repository.root}. Keep the "
            "config in the repository of your kernels, give a library a `build:`, and install a "
            "package with `pip install --editable`."
        )
    return parts, notes


def lives_in(repository: Repository, backend: Backend) -> bool:
    if backend.use.endswith(".so"):
        inside = is_within(backend.use, repository.root)
        return inside and bool(backend.build or repository.git("ls-files", "--", backend.use))
    files = {Path(backend.use)} if Path(backend.use).is_absolute() else set()
    return any(is_within(each, repository.root) for each in files | dependencies(backend))


def dependencies(backend: Backend) -> set[Path]:
    """The crates that it names by path, or the files of the modules that it imports."""
    if backend.use in BUILT_IN:
        return {OURS} if backend.use in COMPILED else set()
    if backend.use.endswith((".rs", ".so")):
        tables = (each for each in backend.dependencies.values() if isinstance(each, dict))
        return {Path(each["path"]) for each in tables if "path" in each}
    path, names = search_path(backend.env, bool(backend.python)), {backend.use}
    if Path(backend.use).is_absolute():
        path, names = [*path, str(Path(backend.use).parent)], _imports(Path(backend.use))
    # Our own workers have imported these before they turn to a revision.
    names -= {"torch", "numpy"}
    return {file for name in names for file in code_files(name, tuple(path))}


def _imports(file: Path) -> set[str]:
    names = set()
    with suppress(SyntaxError, ValueError, OSError):  # its worker will say what is wrong with it
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module:
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - {"__main__"}
