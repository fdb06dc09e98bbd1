"""Resolves one validated case, in one dtype, to its op's arguments. The rules are the op's own."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.config import indices, limits, regions
from orchestrator.config.data import data
from orchestrator.config.model import CaseSpec, OperandSpec
from orchestrator.config.operands import before_permute
from orchestrator.config.problems import Invalid, Keys
from runners.ops import OPS, Op, OperandError
from runners.ops.program import Program
from runners.worker.case import Argument, Operand, lowered

REGION_PARAMETERS = ("fn", "init", "args", "kwargs")


def parameters(op: str) -> tuple[str, ...]:
    return tuple(OPS[op].parameters) if op in OPS else REGION_PARAMETERS


def required(op: str) -> list[str]:
    if op not in OPS:
        return ["fn"]
    return [name for name in parameters(op) if name not in OPS[op].defaults]


def resolve(spec: CaseSpec, dtype: str, folder: Path) -> dict[str, Argument]:
    """Raises `Invalid`, or a group of them. Files are looked for in `folder`."""
    if spec.op not in OPS:
        return _region(spec, dtype, folder)
    op = OPS[spec.op]
    specs = dict(_operand_specs(spec))
    out = specs.pop(("out",), OperandSpec(order=None if spec.allocate else spec.order))

    def operand(keys: Keys, one: OperandSpec) -> Any:
        role = op.roles[str(keys[0])]
        if one.value is not None:
            return _number(one.value, role == "operand")
        if role in ("index", "indices", "offsets"):
            return indices.index_view(one, folder)
        return data(one, "bool" if role == "condition" else dtype, folder)

    operands = _each(specs, operand)
    program = _lower(op, spec, operands)
    if not op.in_place:
        new = program.slots[program.result]

        def output(_: Keys, one: OperandSpec) -> Operand:
            for key in ("value", "range", "file"):
                if getattr(one, key) is not None:
                    raise Invalid("`out` is only written, and has no values; give its layout")
            return data(one, new.dtype, folder, before_permute(one, new.shape))

        operands |= _each({("out",): out}, output)
        if spec.out is not None:
            _lower(op, spec, operands)
    operands |= _filled_indices(op, program, specs, operands, spec.dim, folder)
    return _arguments(op, spec, operands)


def label(resolved: dict[str, Argument]) -> str:
    """The default text of the results' `shape` column, as in `input=1000x64;dim=0;index=100`."""

    def text(value: Any) -> str:
        if isinstance(value, Operand):
            return "x".join(map(str, value.layout.shape)) or "scalar"
        if isinstance(value, dict):
            return ",".join(f"{name}:{text(item)}" for name, item in value.items())
        return ",".join(map(text, value)) if isinstance(value, tuple) else str(value)

    shown = (name for name, value in resolved.items() if not isinstance(value, bool | str | None))
    return ";".join(f"{name}={text(resolved[name])}" for name in shown if name != "out")


def _operand_specs(spec: CaseSpec) -> Iterator[tuple[Keys, OperandSpec]]:
    """In call order, which is also the order of a program's slots."""
    for name in parameters(spec.op):
        value = getattr(spec, name)
        found: dict[Keys, Any] = {(name,): value}
        if isinstance(value, list | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            found = {(name, key): one for key, one in items}
        for keys, one in found.items():
            if isinstance(one, OperandSpec):
                inherits = one.order is None and one.strides is None
                yield keys, one.model_copy(update={"order": spec.order}) if inherits else one


def _each(
    specs: Mapping[Keys, OperandSpec], make: Callable[[Keys, OperandSpec], Any]
) -> dict[Keys, Any]:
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


def _number(value: object, allowed: bool) -> complex:
    if not (allowed and isinstance(value, int | float | complex)):
        also = "a number, " * allowed
        raise Invalid(f"expected a shape such as [64, 64], {also}or a mapping; found {value!r}")
    if isinstance(value, int) and abs(value) > limits.INTEGER:
        raise Invalid("is over the limit of 2**62; write it as a float")
    return value


def _arguments(op: Op, spec: CaseSpec, operands: Mapping[Keys, Any]) -> dict[str, Any]:
    """The call's arguments by name."""
    arguments = {}
    for name in op.parameters:
        value = getattr(spec, name)
        if isinstance(value, list):
            arguments[name] = tuple(operands.get((name, at)) for at in range(len(value)))
        elif value is None or isinstance(value, OperandSpec):
            arguments[name] = operands.get((name,), op.defaults.get(name))
        else:
            arguments[name] = value
    return arguments


def _lower(op: Op, spec: CaseSpec, operands: Mapping[Keys, Any]) -> Program:
    try:
        return lowered(op.name, _arguments(op, spec, operands))
    except OperandError as error:
        keys = [int(key) if key.isdigit() else key for key in re.findall(r"\w+", error.operand)]
        raise Invalid(error.reason, *keys) from None


def _filled_indices(
    op: Op,
    program: Program,
    specs: Mapping[Keys, OperandSpec],
    operands: Mapping[Keys, Any],
    dim: Any,
    folder: Path,
) -> dict[Keys, Operand]:
    ranges, pattern = indices.ranges_of(program), indices.default_pattern(program)
    roles = {keys: op.roles[str(keys[0])] for keys in specs}
    slots = {keys: at for at, keys in enumerate(specs)}

    def fill(keys: Keys, spec: OperandSpec) -> Operand:
        if roles[keys] == "offsets":
            return indices.offsets(operands[keys], spec, operands["index",].layout.numel, folder)
        if slots[keys] not in ranges:  # Nothing is moved, so zeros serve whatever was asked for.
            return indices.filled(operands[keys], OperandSpec(), indices.ZEROS, "uniform", folder)
        return indices.filled(operands[keys], spec, ranges[slots[keys]], pattern, folder)

    wanted = (keys for keys, role in roles.items() if role in ("index", "indices", "offsets"))
    filled = _each({keys: specs[keys] for keys in wanted}, fill)
    indices.check_unique(filled, dim)
    return filled


def _region(spec: CaseSpec, dtype: str, folder: Path) -> dict[str, Argument]:
    found = _each(
        dict(_operand_specs(spec)),
        lambda _, one: regions.operand(one, dtype, folder) if one.value is None else one.value,
    )
    if not any(isinstance(each, Operand) for each in found.values()):
        raise Invalid("a region needs a tensor; add a shape such as [64, 64]", "args")
    resolved = regions.function(spec, folder)
    resolved["args"] = tuple(found.get(("args", at)) for at in range(len(spec.args or ())))
    if spec.kwargs:
        resolved["kwargs"] = {name: found.get(("kwargs", name)) for name in spec.kwargs}
    return resolved
