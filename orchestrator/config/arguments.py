"""Resolves one validated case, in one dtype, to its op's arguments. The rules are the op's own."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.config import indices
from orchestrator.config.model import ROLES, CaseSpec, OperandSpec
from orchestrator.config.operands import before_permute, view
from orchestrator.config.paths import beside
from orchestrator.config.problems import Invalid, Keys
from runners.ops import OPS, Op, OperandError
from runners.ops.program import Program
from runners.worker.case import Argument, Operand

REGION_PARAMETERS = ("fn", "args")


def parameters(op: str) -> tuple[str, ...]:
    return tuple(OPS[op].parameters) if op in OPS else REGION_PARAMETERS


def required(op: str) -> list[str]:
    return [name for name in parameters(op) if op not in OPS or name not in OPS[op].defaults]


def resolve(spec: CaseSpec, dtype: str, folder: Path) -> dict[str, Argument]:
    """Raises `Invalid`, or a group of them. Files are looked for in `folder`."""
    if spec.op not in OPS:
        return _region(spec, dtype, folder)
    op = OPS[spec.op]
    specs = dict(_operand_specs(spec))
    out = specs.pop(("out",), OperandSpec())
    operands = _each(
        specs,
        lambda keys, one: indices.index_view(one, folder) if _is_index(keys) else _data(one, dtype),
    )
    program = _lower(op, spec, operands)
    if not op.in_place:
        shape = program.slots[program.result].shape
        operands |= _each(
            {("out",): out}, lambda _, one: _data(one, dtype, before_permute(one, shape))
        )
        if spec.out is not None:
            _lower(op, spec, operands)
    operands |= _filled_indices(program, specs, operands, spec.dim, folder)
    return _arguments(op, spec, operands)


def label(resolved: dict[str, Argument]) -> str:
    """The default text of the results' `shape` column, as in `input=1000x64;dim=0;index=100`."""

    def text(value: Argument) -> str:
        if isinstance(value, Operand):
            return "x".join(map(str, value.layout.shape)) or "scalar"
        return ",".join(map(text, value)) if isinstance(value, tuple) else str(value)

    shown = (name for name, value in resolved.items() if not isinstance(value, bool | str))
    return ";".join(f"{name}={text(resolved[name])}" for name in shown if name != "out")


def _operand_specs(spec: CaseSpec) -> Iterator[tuple[Keys, OperandSpec]]:
    """In call order, which is also the order of a program's slots."""
    for name in parameters(spec.op):
        value = getattr(spec, name)
        if isinstance(value, OperandSpec):
            yield (name,), value
        elif isinstance(value, list):
            yield from (((name, position), one) for position, one in enumerate(value))


def _is_index(keys: Keys) -> bool:
    return ROLES[str(keys[0])] in ("index", "indices")


def _each(
    specs: Mapping[Keys, OperandSpec], make: Callable[[Keys, OperandSpec], Operand]
) -> dict[Keys, Operand]:
    """Makes every operand before it gives up, so that all their problems are told."""
    operands, failures = {}, []
    for keys, spec in specs.items():
        try:
            operands[keys] = make(keys, spec)
        except Invalid as invalid:
            failures.append(Invalid(str(invalid), *keys, *invalid.keys))
    if failures:
        raise ExceptionGroup("invalid operands", failures)
    return operands


def _data(spec: OperandSpec, dtype: str, shape: tuple[int, ...] | None = None) -> Operand:
    for key in indices.INDEX_KEYS:
        if getattr(spec, key) is not None:
            raise Invalid("is only for index operands; remove it", key)
    if spec.dtype is not None:
        raise Invalid("is only for index operands; give the case `dtypes` instead", "dtype")
    return view(spec, dtype, shape)


def _arguments(op: Op, spec: CaseSpec, tensors: Mapping[Keys, Any]) -> dict[str, Any]:
    """The call's arguments by name, with `tensors` in the places of its operands."""
    arguments = {}
    for name in op.parameters:
        value = getattr(spec, name)
        if isinstance(value, list):
            arguments[name] = tuple(tensors[name, position] for position in range(len(value)))
        elif value is None or isinstance(value, OperandSpec):
            arguments[name] = tensors.get((name,), op.defaults.get(name))
        else:
            arguments[name] = value
    return arguments


def _lower(op: Op, spec: CaseSpec, operands: Mapping[Keys, Operand]) -> Program:
    layouts = {keys: operand.layout for keys, operand in operands.items()}
    try:
        return op.lower(*_arguments(op, spec, layouts).values())
    except OperandError as error:
        keys = [int(key) if key.isdigit() else key for key in re.findall(r"\w+", error.operand)]
        raise Invalid(error.reason, *keys) from None


def _filled_indices(
    program: Program,
    specs: Mapping[Keys, OperandSpec],
    operands: Mapping[Keys, Operand],
    dim: int | None,
    folder: Path,
) -> dict[Keys, Operand]:
    ranges, pattern = indices.ranges_of(program), indices.default_pattern(program)
    slots = {keys: slot for slot, keys in enumerate(specs) if _is_index(keys)}

    def fill(keys: Keys, spec: OperandSpec) -> Operand:
        if slots[keys] not in ranges:  # Nothing is moved, so zeros serve whatever was asked for.
            return indices.filled(operands[keys], OperandSpec(), indices.ZEROS, "uniform", folder)
        return indices.filled(operands[keys], spec, ranges[slots[keys]], pattern, folder)

    filled = _each({keys: specs[keys] for keys in slots}, fill)
    indices.check_unique(filled, dim)
    return filled


def _region(spec: CaseSpec, dtype: str, folder: Path) -> dict[str, Argument]:
    def argument(keys: Keys, one: OperandSpec) -> Operand:
        if all(getattr(one, key) is None for key in indices.INDEX_KEYS):
            return view(one, one.dtype or dtype)
        operand = indices.index_view(one, folder)
        operand = indices.filled(operand, one, indices.region_range(one, folder), "uniform", folder)
        indices.check_unique({(): operand})
        return operand

    operands = _each(dict(_operand_specs(spec)), argument)
    # Whether the function exists is left to the run, where a failure costs only its own cells.
    source, _, name = str(spec.fn).rpartition(":")
    if not source or not all(part.isidentifier() for part in name.split(".")):
        raise Invalid(f"expected file.py:function or module:function, not {spec.fn!r}", "fn")
    if source.endswith(".py"):
        source = str(beside(folder, source))
    return {"fn": f"{source}:{name}", "args": tuple(operands.values())}
