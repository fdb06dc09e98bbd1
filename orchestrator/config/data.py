"""Data operands: their dtypes, and where their values come from."""

from dataclasses import replace
from math import ceil, floor
from pathlib import Path

from orchestrator.config.arrays import describe, file_view
from orchestrator.config.model import OperandSpec
from orchestrator.config.operands import view
from orchestrator.config.paths import beside
from orchestrator.config.problems import Invalid
from runners.ops.layout import DTYPES, Shape
from runners.worker.case import Operand, Values

_LARGEST = {"f16": 65504.0, "bf16": 3.38e38, "f32": 3.4e38, "c64": 3.4e38}
_BOUNDS = {
    **dict.fromkeys(("f64", "c128"), (-1.79e308, 1.79e308)),
    **{name: (-largest, largest) for name, largest in _LARGEST.items()},
    "i32": (-(2**31), 2**31 - 1),
    "i64": (-(2**63), 2**63 - 1),
    "u8": (0, 255),
    "bool": (0, 1),
}
_FILE_KINDS = {"bool": "biu", "int": "biu", "float": "biuf", "complex": "biufc"}


def data(spec: OperandSpec, dtype: str, folder: Path, shape: Shape | None = None) -> Operand:
    """`dtype` and `shape` stand in for those that the operand does not give."""
    for key in ("pattern", "high"):
        if getattr(spec, key) is not None:
            raise Invalid("is only for index operands; remove it, or use `range`", key)
    dtype = spec.dtype or dtype
    if spec.file is not None:
        if spec.range is not None:
            raise Invalid("give either `file` or `range`", "range")
        path = beside(folder, spec.file)
        held = describe(path)
        if held.dtype.kind not in _FILE_KINDS[DTYPES[dtype].kind]:
            raise Invalid(f"holds {held.dtype}, which {dtype} cannot; set `dtype`", "file")
        _check_fits(held.lowest, held.highest, dtype, "file")
        return replace(file_view(spec, dtype, held), values=Values(file=str(path)))
    if spec.range is None:
        return view(spec, dtype, shape)
    low, high = spec.range
    if DTYPES[dtype].kind in ("bool", "int"):
        low, high = ceil(low), floor(high)
    if low > high:
        raise Invalid(f"holds no value of {dtype}; write [low, high]", "range")
    _check_fits(low, high, dtype, "range")
    return replace(view(spec, dtype, shape), values=Values((low, high)))


def _check_fits(low: float, high: float, dtype: str, key: str) -> None:
    least, most = _BOUNDS[dtype]
    if low < least or high > most:
        raise Invalid(f"goes from {low} to {high}, but {dtype} holds {least} to {most}", key)
