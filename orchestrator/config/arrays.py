"""The `.npy` files that operands name."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.config.model import OperandSpec
from orchestrator.config.operands import view
from orchestrator.config.problems import Invalid
from runners.ops.layout import Shape
from runners.worker.case import Operand


class ArrayFile(NamedTuple):
    shape: Shape
    dtype: Any
    lowest: Any
    highest: Any
    """Of its finite real parts."""
    ascends: bool
    """Whether it is a vector that never falls."""


def file_view(spec: OperandSpec, dtype: str, held: ArrayFile) -> Operand:
    """The operand that shows the file's array, before `permute` and `expand`."""
    if spec.shape is not None and tuple(spec.shape) != held.shape:
        raise Invalid(f"the file holds {held.shape}; leave `shape` out or make them agree", "shape")
    whole = view(spec.model_copy(update={"permute": None, "expand": None}), dtype, held.shape)
    return replace(view(spec, dtype, held.shape), file_strides=whole.layout.strides)


def describe(path: Path) -> ArrayFile:
    try:
        return _scan(path, path.stat().st_mtime_ns)
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}", "file") from None


@lru_cache(maxsize=256)
def _scan(path: Path, modified: int) -> ArrayFile:
    """Reads each version of a file once, however many cases use it."""
    import numpy as np  # Slow to import, and most configs name no file.

    try:
        values = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise Invalid(f"is not an array saved by numpy.save ({error})", "file") from None
    if values.dtype.kind not in "biufc":
        raise Invalid(f"holds {values.dtype}, and not numbers", "file")
    real = values.real[np.isfinite(values)] if values.dtype.kind in "fc" else values
    lowest, highest = (real.min().item(), real.max().item()) if real.size else (0, 0)
    ascends = values.ndim == 1 and bool((real[1:] >= real[:-1]).all())
    return ArrayFile(values.shape, values.dtype, lowest, highest, ascends)
