"""Builds a run's tables and run.json from its journal."""

from dataclasses import asdict
from datetime import UTC, datetime
from math import isfinite
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.config.suite import Suite
from orchestrator.results import Run
from orchestrator.results.schema import FORMAT_VERSION, RESULTS, SAMPLES
from orchestrator.revisions.git import stamp
from orchestrator.running.identity import case_key, versions
from orchestrator.running.journal import Journal
from runners.worker.arena import arguments_with, operands
from runners.worker.case import Case, Operand

PER_SAMPLE = ("round", "ms", "calls")


def start_of(suite: Suite) -> dict[str, Any]:
    """Taken before anything is measured, since the user may commit or edit meanwhile."""
    return {"started": datetime.now(UTC).isoformat(timespec="seconds")} | stamp(suite.source)


def assemble(suite: Suite, journal: Journal, command: list[str], start: dict[str, Any]) -> Run:
    rows, samples = [], []
    machines, libraries = {}, versions()
    workers: dict[tuple[Any, ...], dict[str, Any]] = {}
    for case, record in journal.records():
        key = case_key(case)
        label, names = record["machine"], {"benchmark": case.name, "dtype": case.dtype}
        shared = names | _columns(case) | {"suite": suite.name, "case_key": key, "machine": label}
        rows += [row | shared | {"calls": case.calls} for row in record["rows"]]
        samples += [cell | names for cell in record["samples"]]
        machines[label] = record["description"]
        libraries |= record["versions"]
        for worker in record["workers"]:
            slot = (label, worker["backend"], worker["device"], worker["threads"], worker["digest"])
            if (worker["threads_used"] or 0) >= (workers.get(slot, worker)["threads_used"] or 0):
                workers[slot] = {"machine": label} | worker
    meta = {
        "format_version": FORMAT_VERSION,
        "config": _resolved(suite),
        "command": command,
        **start,
        "complete": not journal.missing(),
        "versions": libraries,
        "machines": machines,
        "workers": list(workers.values()),
    }
    nested = {name: pl.List(kind) if name in PER_SAMPLE else kind for name, kind in SAMPLES.items()}
    flat = pl.DataFrame(samples, nested).explode(PER_SAMPLE)
    return Run(pl.DataFrame(rows, RESULTS), flat, meta)


def _columns(case: Case) -> dict[str, str]:
    lines = [f"{name}: {_operand_text(operand)}" for name, operand in operands(case)]
    for name, value in case.arguments.items():
        if name == "fn":
            lines.append(f"fn: {Path(str(value)).name}")
        elif name in ("args", "kwargs", "indices") and isinstance(value, tuple | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            lines += [f"{name}[{at}]: {v}" for at, v in items if not isinstance(v, Operand)]
        elif not isinstance(value, Operand | None):
            lines.append(f"{name}: {value}")
    lines += ["allocate: True"] * case.allocate
    return {"shape": case.shape, "op": case.op, "family": case.family, "operands": "\n".join(lines)}


def _operand_text(operand: Operand) -> str:
    layout, indices = operand.layout, operand.indices
    parts = [f"{layout.dtype} {list(layout.shape)}", f"strides {list(layout.strides)}"]
    if operand.offset:
        parts.append(f"offset {operand.offset}")
    if indices is not None:
        parts.append(f"{Path(indices.file).name if indices.file else indices.pattern}")
        parts[-1] += f" below {indices.high}"
    if values := operand.values:
        parts.append(Path(values.file).name if values.file else f"in {list(values.range or ())}")
    return ", ".join(parts)


def _resolved(suite: Suite) -> dict[str, Any]:
    """Files appear by name alone, since runs get published."""
    backends = [
        {"name": each.name, "use": Path(each.use).name, "env": each.env}
        | {
            key: _as_json(value)
            for key in ("build", "features", "rustflags", "options")
            if (value := getattr(each, key))
        }
        for each in suite.backends
    ]
    return vars(suite) | {"backends": backends, "cases": list(map(_resolved_case, suite.cases))}


def _resolved_case(case: Case) -> dict[str, Any]:
    found = dict(operands(case))

    def plain(name: str) -> dict[str, Any]:
        layout, source = found[name].layout, found[name].indices or found[name].values
        view = {"shape": layout.shape, "strides": layout.strides, "dtype": layout.dtype}
        if source is None:
            return view | {"offset": found[name].offset}
        file = source.file and Path(source.file).name
        return view | {"offset": found[name].offset} | asdict(source) | {"file": file}

    arguments = arguments_with(case, plain)
    if "fn" in arguments:
        arguments["fn"] = Path(arguments["fn"]).name
    return {
        "name": case.name,
        "op": case.op,
        "dtype": case.dtype,
        "allocate": case.allocate,
        **_as_json(arguments),
    }


def _as_json(value: Any) -> Any:
    """JSON has no infinity, NaN or complex number, so those become text."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_as_json, value))
    is_odd = isinstance(value, complex) or (isinstance(value, float) and not isfinite(value))
    return str(value) if is_odd else value
