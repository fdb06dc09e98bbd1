"""What a case means and what it was measured with, apart from names, comments and paths."""

import json
import subprocess
from typing import Any

from orchestrator.config.suite import Backend, Suite
from orchestrator.measuring.environment import python, search_path, worker_environment
from runners.worker import identity
from runners.worker.arena import arguments_with, operands
from runners.worker.backends import BUILT_IN
from runners.worker.case import Case, Operand
from runners.worker.identity import code_digest, digest, file_digest


def case_key(case: Case) -> str:
    found = dict(operands(case))
    arguments = arguments_with(case, lambda name: _meaning(found[name]))
    if case.op == "region":
        module, _, function = arguments["fn"].rpartition(":")
        arguments["fn"] = [code_digest(module, tuple(search_path({}))), function]
    if case.allocate:
        arguments["allocate"] = True
    return digest([json.dumps([case.op, case.dtype, arguments], default=str).encode()])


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
    """Of the orchestrator's own environment, which is the referee's."""
    return identity.versions(search_path({}), ("stridebench", *identity.LIBRARIES))


def _meaning(operand: Operand) -> list[Any]:
    meaning: list[Any] = [*operand.layout[:3], operand.offset]
    if indices := operand.indices:
        meaning += [indices.high, indices.pattern, indices.file and file_digest(indices.file)]
    if values := operand.values:
        meaning += [values.range, values.file and file_digest(values.file)]
    return meaning


def _fingerprint(backend: Backend) -> str:
    """Of what its workers will report, and of its settings."""
    if backend.python is None:
        path = search_path(backend.env)
        found: Any = [identity.versions(path), identity.backend_digest(backend.loads, path)]
    else:
        command = python("-P", "runners.worker.identity", backend.use, program=backend.python)
        environment = worker_environment(1, backend.env, foreign=True)
        try:
            found = subprocess.check_output(
                command, env=environment, stderr=subprocess.DEVNULL
            ).decode()
        except (OSError, subprocess.CalledProcessError):  # its workers will say why
            found = None
    settings = [backend.use if backend.use in BUILT_IN else None, sorted(backend.env.items())]
    settings += [repr(backend.options)] * bool(backend.options)
    return digest([json.dumps([found, settings, backend.skipped is None]).encode()])
