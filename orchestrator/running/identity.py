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
from runners.worker.relocation import relocated


def case_key(case: Case) -> str:
    """A region goes by its function's name: an edit makes new code, and no new case."""
    found = dict(operands(case))
    arguments = arguments_with(case, lambda name: _meaning(found[name]))
    if case.op == "region":
        arguments["fn"] = arguments["fn"].rpartition(":")[2]
    if case.allocate:
        arguments["allocate"] = True
    return digest([json.dumps([case.op, case.dtype, arguments], default=str).encode()])


def region_source(case: Case) -> str:
    """The file or module that a region is in. An op has none."""
    return str(case.arguments["fn"]).rpartition(":")[0] if case.op == "region" else ""


def measured_key(case: Case) -> str:
    """Changes with the case, and with a region's code."""
    if source := region_source(case):
        return digest([case_key(case).encode(), _region_digest(source).encode()])
    return case_key(case)


def code_keys(
    suite: Suite, case: Case, workers: list[dict[str, Any]]
) -> dict[tuple[str, str, int], str]:
    """For each worker's cell, the digest of its backend, and one of all else that it ran."""
    region = (source := region_source(case)) and _region_digest(source)
    options = {backend.name: backend.options for backend in suite.backends}
    return {
        (each["backend"], each["device"], each["threads"]): f"{each['digest']}+"
        + digest(
            [repr([each["versions"], each["env"], options.get(each["backend"]), region]).encode()]
        )[:8]
        for each in workers
    }


def _region_digest(source: str) -> str:
    return code_digest(source, tuple(search_path({})))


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
        path = [relocated(entry, backend.moved) for entry in search_path(backend.env)]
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
