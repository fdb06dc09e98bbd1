"""What the user's own cargo workspace says about how their code is built."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple


class Workspace(NamedTuple):
    lock: str = ""
    """The text of its Cargo.lock."""
    tables: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    """Its `patch` and release `profile`, which count only in the manifest at a build's root."""


def workspace_around(folders: Iterable[str]) -> Workspace:
    """That of the first of these folders to lie in a crate."""
    for folder in map(Path, folders):
        found = [at for at in (folder, *folder.parents) if (at / "Cargo.toml").is_file()]
        manifests = {at: tomllib.loads((at / "Cargo.toml").read_text()) for at in found}
        if found:
            root = next((at for at in found if "workspace" in manifests[at]), found[0])
            lock = root / "Cargo.lock"
            return Workspace(
                lock.read_text() if lock.exists() else "", _tables(root, manifests[root])
            )
    return Workspace()


def _tables(root: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    patch, release = manifest.get("patch", {}), manifest.get("profile", {}).get("release", {})
    for entry in (entry for source in patch.values() for entry in source.values()):
        if "path" in entry:
            entry["path"] = str(root / entry["path"])
    # A panic must unwind, to cost only its own cell.
    return {"patch": patch, "profile": {"release": release | {"panic": "unwind"}}}
