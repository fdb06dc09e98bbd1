"""Builds a Rust file into a shared library, with a generated wrapper, in the user's cache."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.building import signatures
from orchestrator.building.cache import cache_folder, exclusively
from orchestrator.building.workspace import workspace_around
from orchestrator.config.suite import Backend
from orchestrator.machine import Machine
from orchestrator.results.store import write_atomically
from runners.worker.identity import file_digest

VIEWS = Path(__file__).with_name("views") / "lib.rs"


class BuildError(Exception):
    """Its first line says what failed, and the rest is the tool's own output."""


class Outcome(NamedTuple):
    errors: list[dict[str, Any]]
    artifacts: list[dict[str, Any]]


def build(backend: Backend) -> tuple[str, dict[str, str]]:
    """The library's path, and the versions of rustc and of the backend's dependencies."""
    if shutil.which("cargo") is None:
        raise BuildError("cargo is not on the PATH; install Rust with rustup")
    project = _Project(backend)
    with exclusively(project.folder):
        return project.library(), project.versions()


class _Project:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        paths = (
            each.get("path") for each in backend.dependencies.values() if isinstance(each, dict)
        )
        try:
            self._workspace = workspace_around([backend.folder, *filter(None, paths)])
        except tomllib.TOMLDecodeError as error:
            raise BuildError(f"a Cargo.toml above the config cannot be read ({error})") from None
        # Flags such as target-cpu=native mean something else on another CPU.
        flags = _digest(backend.rustflags, backend.env, Machine.here().cpu)
        settings = backend.use, backend.dependencies, backend.features, self._workspace
        self._id = _digest(flags, settings, str(VIEWS), file_digest(signatures.__file__))
        cache = cache_folder()
        self.folder = cache / self._id
        # Projects with the same flags share their compiled dependencies.
        self._environment = os.environ | backend.env | {"CARGO_TARGET_DIR": str(cache / flags)}
        if backend.rustflags:
            self._environment["RUSTFLAGS"] = backend.rustflags

    def library(self) -> str:
        self._write_manifests()
        record = self.folder / "sources.json"
        sources = json.loads(record.read_text()) if record.exists() else None
        record.unlink(missing_ok=True)
        if sources is None or sources != _contents(sources):
            self._forget_own_crates()
            outcome = self._fit_wrapper()
        else:  # a manifest or the compiler may still have changed
            outcome = self._cargo()
            if outcome.errors or not all(each["fresh"] for each in outcome.artifacts):
                outcome = self._fit_wrapper()
        names = (name for each in outcome.artifacts for name in each["filenames"])
        built = next(name for name in names if name.endswith(f"wrapper_{self._id}.so"))
        listed = Path(built).with_suffix(".d").read_text().partition(": ")[2].strip()
        sources = _contents(name.replace("\\ ", " ") for name in re.split(r"(?<!\\) ", listed))
        self._check_features(sources)
        record.write_text(json.dumps(sources))
        # Under its digest, so that a later build cannot change a run that is under way.
        kept = self.folder / f"{file_digest(built)[:16]}.so"
        if not kept.exists():
            write_atomically(kept, Path(built).read_bytes())
        return str(kept)

    def _forget_own_crates(self) -> None:
        """Cargo goes by files' times, and would miss an older file moved into a source's place."""
        self._write("wrapper.rs", "")
        manifest = f"--manifest-path={self.folder / 'Cargo.toml'}"
        ran = self._run("cargo", "metadata", "--format-version=1", manifest)
        if ran.returncode:
            raise BuildError(f"cargo failed\n{ran.stderr}")
        own = (each["id"] for each in json.loads(ran.stdout)["packages"] if each["source"] is None)
        self._run("cargo", "clean", "--release", manifest, *(f"--package={each}" for each in own))

    def _check_features(self, sources: Iterable[str]) -> None:
        """A feature of the user's file that nothing asks about was meant for a dependency."""
        beside = (Path(name) for name in sources if name.endswith(".rs"))
        own = [each for each in beside if each.is_relative_to(Path(self._backend.use).parent)]
        for name in self._own_features():
            if not any(f'"{name}"'.encode() in each.read_bytes() for each in own):
                advice = f"for a dependency's, write CRATE/{name}"
                raise BuildError(f"no `cfg` asks about the feature `{name}`; {advice}")

    def _own_features(self) -> list[str]:
        theirs = self._backend.dependencies
        return [name for name in self._backend.features if "/" not in name and name not in theirs]

    def _fit_wrapper(self) -> Outcome:
        """Asks the compiler which functions there are, and which dtypes each one takes."""
        probes = {f"use kernels::{name} as _;": name for name in signatures.function_names()}
        _, refused = self._compile(list(probes))
        names = [name for line, name in probes.items() if line not in refused]
        if not names:
            ops = "such as `pub fn mul`; see docs/rust.md"
            raise BuildError(
                f"{Path(self._backend.use).name} has no public function of an op, {ops}"
            )
        lines = {name: list(signatures.instances(name)) for name in names}
        while True:
            outcome, refused = self._compile(signatures.wrapper(lines))
            if not refused:
                return outcome
            for name, tried in lines.items():
                lines[name] = [line for line in tried if line not in refused]
                if not lines[name]:
                    # One instance's errors say it best: that of the dtype with the fewest.
                    errors = min((refused[line] for line in tried), key=len)
                    raise BuildError(
                        f"`{name}` does not fit its op; see docs/rust.md\n{''.join(errors)}"
                    )

    def _compile(self, source: list[str]) -> tuple[Outcome, dict[str, list[str]]]:
        """Builds this wrapper. Returns the errors in each of its lines that may be left out."""
        self._write("wrapper.rs", "\n".join(source))
        outcome = self._cargo()
        refused: dict[str, list[str]] = {}
        for error in outcome.errors:
            spans = (span for span in error["spans"] if span["file_name"] == "wrapper.rs")
            line = next((source[span["line_start"] - 1] for span in spans), "")
            if "kernels::" not in line:
                rendered = "".join(each["rendered"] for each in outcome.errors)
                raise BuildError(f"{Path(self._backend.use).name} does not compile\n{rendered}")
            refused.setdefault(line, []).append(error["rendered"])
        return outcome, refused

    def _cargo(self) -> Outcome:
        manifest = f"--manifest-path={self.folder / 'Cargo.toml'}"
        ran = self._run("cargo", "build", "--release", "--message-format=json", manifest)
        messages = [json.loads(line) for line in ran.stdout.splitlines() if line.startswith("{")]
        said = (each["message"] for each in messages if each["reason"] == "compiler-message")
        errors = [each for each in said if each["level"] == "error" and each["spans"]]
        if ran.returncode and not errors:
            rest = "".join(m["message"]["rendered"] for m in messages if "message" in m)
            raise BuildError(f"cargo failed\n{rest}{ran.stderr}")
        return Outcome(errors, [each for each in messages if each["reason"] == "compiler-artifact"])

    def _run(self, *command: str) -> subprocess.CompletedProcess[str]:
        """In the config's folder, so that its rust-toolchain.toml and .cargo/config.toml apply."""
        folder, environment = self._backend.folder, self._environment
        return subprocess.run(
            command,
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            check=False,
        )

    def _write_manifests(self) -> None:
        backend, theirs = self._backend, self._backend.dependencies
        views = {"stridebench": {"path": "../views", "package": f"views-{self._id}"}}
        shared: dict[str, Any] = {"half": "2", "num-complex": "0.4"}
        if "ndarray" in theirs:  # the user's own version, or the types would not be theirs
            shared["ndarray"] = theirs["ndarray"]
        features = {"default": ["ndarray"] if "ndarray" in theirs else [], "ndarray": []}
        self._manifest("views", {"name": "stridebench", "path": str(VIEWS)}, shared, features)
        features = {name: [] for name in self._own_features()}
        features["default"] = list(backend.features)
        self._manifest(
            "kernels", {"name": "kernels", "path": backend.use}, views | theirs, features
        )
        own = {
            "stridebench": views["stridebench"] | {"path": "views"},
            "kernels": {"path": "kernels", "package": f"kernels-{self._id}"},
        }
        self._manifest("wrapper", {"path": "wrapper.rs", "crate-type": ["cdylib"]}, own, {})
        if self._workspace.lock and not (self.folder / "Cargo.lock").exists():
            self._write("Cargo.lock", self._workspace.lock)

    def _manifest(
        self, name: str, lib: Mapping[str, Any], dependencies: Mapping[str, Any], features: Any
    ) -> None:
        package = {"name": f"{name}-{self._id}", "version": "0.0.0", "edition": "2024"}
        tables = {
            "package": package,
            "lib": lib,
            "dependencies": dependencies,
            "features": features,
        }
        if name == "wrapper":
            tables |= {"workspace": {}, **self._workspace.tables}
        text = "".join(f"{table} = {_toml(value)}\n" for table, value in tables.items())
        self._write("Cargo.toml" if name == "wrapper" else f"{name}/Cargo.toml", text)

    def _write(self, name: str, text: str) -> None:
        """Cargo goes by a file's time, so one that is right already is left alone."""
        path = self.folder / name
        if not path.exists() or path.read_text() != text:
            write_atomically(path, text.encode())

    def versions(self) -> dict[str, str]:
        found = {"rustc": self._run("rustc", "--version").stdout.split()[1]}
        packages = tomllib.loads((self.folder / "Cargo.lock").read_text())["package"]
        (kernels,) = (each for each in packages if each["name"] == f"kernels-{self._id}")
        for name, *version in map(str.split, kernels["dependencies"]):
            if self._id not in name:
                only = (each["version"] for each in packages if each["name"] == name)
                found[name] = version[0] if version else next(only)
        return found


def _contents(names: Iterable[str]) -> dict[str, str | None]:
    return {name: file_digest(name) if os.path.isfile(name) else None for name in names}


def _toml(value: Any) -> str:
    """As an inline value. JSON's strings, lists and booleans are TOML's too."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_toml(key)} = {_toml(item)}' for key, item in value.items())}}}"
    return json.dumps(value, ensure_ascii=False)


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]
