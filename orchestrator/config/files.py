"""Reads a config and the files that it includes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.config import document, limits
from orchestrator.config.model import FileSpec
from orchestrator.config.paths import find_config
from orchestrator.config.problems import Invalid, Location, Problems
from orchestrator.config.validation import salvage

DEFAULT_DTYPES = ["f32"]


@dataclass(frozen=True)
class File:
    path: Path
    location: Location
    spec: FileSpec
    refused: set[str]
    """Keys whose problems are on record, and which `spec` therefore leaves out."""
    dtypes: list[str]
    seed: int
    size: str | None
    allocate: bool
    order: str | None
    """These five are the file's own, or else those of the file that includes it."""


def read_all(path: Path, problems: Problems, content: bytes | None = None) -> list[File]:
    """Every file once, each after those that it includes. Empty if `path` is unreadable.

    `content`, if given, stands in for that of `path`.
    """
    files: list[File] = []
    seen = {path.resolve()}

    def visit(path: Path, parents: tuple[File, ...]) -> None:
        if (found := document.read(path, problems, None if parents else content)) is None:
            return
        file = _file(path, *found, parents[-1] if parents else None, problems)
        chain = (*parents, file)
        for position, name in enumerate(file.spec.include):
            with problems.catching(file.location.at("include", position)):
                included = find_config(name, path.parent)
                if included.resolve() in (link.path.resolve() for link in chain):
                    raise Invalid(f"{name} leads back to this file; remove one of the includes")
                if len(chain) > limits.INCLUDE_DEPTH:
                    raise Invalid(f"includes nest deeper than the limit of {limits.INCLUDE_DEPTH}")
                if included.resolve() not in seen:
                    seen.add(included.resolve())
                    visit(included, chain)
        files.append(file)

    visit(path, ())
    return files


def _file(
    path: Path, data: dict[str, Any], location: Location, parent: File | None, problems: Problems
) -> File:
    spec, refused = salvage(FileSpec, data, location, problems)
    dtypes, seed = (parent.dtypes, parent.seed) if parent else (DEFAULT_DTYPES, 0)
    size = spec.size or (parent.size if parent else None)
    allocate = bool(parent and parent.allocate) if spec.allocate is None else spec.allocate
    own_seed = seed if spec.seed is None else spec.seed
    order = spec.order or (parent.order if parent else None)
    dtypes = spec.dtypes or dtypes
    return File(path, location, spec, refused, dtypes, own_seed, size, allocate, order)
