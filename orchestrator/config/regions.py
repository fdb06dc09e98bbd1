"""Resolves a region's function and arguments."""

from pathlib import Path
from typing import Any

from orchestrator.config import indices
from orchestrator.config.arrays import describe
from orchestrator.config.data import data
from orchestrator.config.model import CaseSpec, OperandSpec
from orchestrator.config.paths import beside
from orchestrator.config.problems import Invalid
from runners.worker.case import Operand


def operand(spec: OperandSpec, dtype: str, folder: Path) -> Operand:
    if _is_index(spec, folder):
        allowed = indices.region_range(spec, folder)
        found = indices.filled(indices.index_view(spec, folder), spec, allowed, "uniform", folder)
        indices.check_unique({(): found})
    else:
        found = data(spec, dtype, folder)
    if found.is_reversed:
        raise Invalid("a torch tensor has no negative stride; flip it in the function", "strides")
    return found


def _is_index(spec: OperandSpec, folder: Path) -> bool:
    if spec.pattern is not None or spec.high is not None:
        return True
    if spec.file is None or spec.dtype not in (None, *indices.LARGEST):
        return False
    return describe(beside(folder, spec.file)).dtype.kind in "iu"


def function(spec: CaseSpec, folder: Path) -> dict[str, Any]:
    """`fn`, and `init` if there is one."""
    # Whether the function exists is left to the run, where a failure costs only its own cells.
    source, _, name = str(spec.fn).rpartition(":")
    if not source or not all(part.isidentifier() for part in name.split(".")):
        raise Invalid(f"expected file.py:function or module:function, not {spec.fn!r}", "fn")
    if source.endswith(".py"):
        source = str(beside(folder, source))
    return {"fn": f"{source}:{name}"} | ({} if spec.init is None else {"init": spec.init})
