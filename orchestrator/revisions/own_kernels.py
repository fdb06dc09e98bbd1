"""Our own kernels as of a commit, for when the repository is this project's."""

import os
import shutil
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from orchestrator.building.cache import cache_folder, exclusively
from orchestrator.results import RunError
from orchestrator.results.store import write_atomically
from orchestrator.revisions.git import Commit, Repository
from runners.worker.identity import digest, file_digest
from runners.worker.relocation import OURS

EXTENSION = "_native.abi3.so"


def built(repository: Repository, commit: Commit, copy: Path) -> Path:
    """The copy's `runners`, with an extension. Commits with the same Rust share one."""
    installed, wanted = _installed(repository.root), _digest(copy)
    if not (package := copy / OURS.name).is_dir():
        raise RunError(f"it has no {OURS.name}/")
    if not (package / EXTENSION).exists():
        extension = installed
        if wanted != _digest(repository.root):
            extension = cache_folder() / "extension" / f"{wanted}.so"
            with exclusively(extension.parent):
                if not extension.exists():
                    _compile(repository, commit, extension)
        write_atomically(package / EXTENSION, extension.read_bytes())
    return package


def _installed(root: Path) -> Path:
    """One that is out of date would hide the very change that is being gated."""
    spec = PathFinder.find_spec("_native", [str(OURS)])
    newest = max(_sources(root), key=os.path.getmtime)
    if not (spec and spec.origin) or os.path.getmtime(spec.origin) < os.path.getmtime(newest):
        raise RunError(f"the extension is older than {newest}. Run `pip install --editable .`")
    return Path(spec.origin)


def _sources(root: Path) -> list[Path]:
    found = []
    for top in ("rust_ext", "orchestrator/building/views"):
        for folder, inner, names in os.walk(root / top):
            inner[:] = [name for name in inner if name != "target"]
            found += [Path(folder, name) for name in names if name.endswith((".rs", ".toml"))]
    return sorted(found)


def _digest(root: Path) -> str:
    return digest(
        f"{at.relative_to(root)} {file_digest(str(at))}".encode() for at in _sources(root)
    )


def _compile(repository: Repository, commit: Commit, extension: Path) -> None:
    """Always in one folder, so that cargo compiles only the crates that differ from last time."""
    if shutil.which("cargo") is None:
        raise RunError("cargo is not on the PATH; install Rust with rustup")
    print(f"building the extension of {commit.id[:9]}", file=sys.stderr)
    source, target = extension.with_name("source"), extension.with_name("target")
    repository.export(commit.id, source)
    variables = {"PYO3_PYTHON": sys.executable, "PYO3_BUILD_EXTENSION_MODULE": "1"}
    ran = subprocess.run(
        ["cargo", "build", "--release", "--package=stridebench-bindings", f"--target-dir={target}"],
        cwd=source / "rust_ext",
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    if ran.returncode:
        raise RunError(f"the extension does not compile\n{ran.stderr}")
    write_atomically(extension, (target / "release/lib_native.so").read_bytes())
