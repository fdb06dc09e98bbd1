"""Builds the backends that need it, before anything is timed."""

import os
import subprocess
import sys
from dataclasses import replace

from orchestrator.building import cargo
from orchestrator.building.cargo import BuildError
from orchestrator.config.suite import Backend, Suite
from orchestrator.results import RunError


def built(suite: Suite) -> Suite:
    """The suite with each backend ready to load. One that is optional may be skipped instead."""
    return replace(suite, backends=tuple(map(built_backend, suite.backends)))


def built_backend(backend: Backend) -> Backend:
    try:
        if backend.build or backend.use.endswith(".rs"):
            print(f"building {backend.name}", file=sys.stderr)
        if backend.build:
            _run_command(backend, backend.build)
        if backend.use.endswith(".rs"):
            library, versions = cargo.build(backend)
            return replace(backend, library=library, versions=versions)
    except BuildError as error:
        if not backend.optional:
            raise RunError(f"backend {backend.name}: {error}".rstrip()) from None
        first, *rest = str(error).splitlines()
        cause = next((line.strip() for line in reversed(rest) if "error" in line.lower()), "")
        return replace(backend, skipped=f"could not be built: {first}; {cause[:300]}".rstrip("; "))
    return backend


def _run_command(backend: Backend, command: str) -> None:
    ran = subprocess.run(
        command,
        shell=True,
        cwd=backend.folder,
        env=os.environ | backend.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    if ran.returncode:
        raise BuildError(f"`{command}` ended with status {ran.returncode}\n{ran.stdout}")
    if os.path.isabs(backend.use) and not os.path.isfile(backend.use):
        raise BuildError(f"`{command}` did not make {os.path.relpath(backend.use, backend.folder)}")
