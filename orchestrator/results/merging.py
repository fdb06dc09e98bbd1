"""Several runs as one. Every row is kept, and its `run` column says where it came from."""

from collections.abc import Container, Sequence
from itertools import count
from typing import Any

import polars as pl

from orchestrator.machine import hardware
from orchestrator.results.run import Run, RunError
from orchestrator.results.schema import CELL, FORMAT_VERSION
from orchestrator.results.unchecked import with_speedups


def merge(runs: Sequence[Run], labels: Sequence[str] | None = None) -> Run:
    """`labels` name the runs; by default each goes by its directory's or its file's name."""
    if not runs:
        raise RunError("nothing to merge. Name at least one run's directory or CSV file.")
    if len(runs) == 1:
        return runs[0]
    parts: dict[str, dict[str, Any]] = {}
    machines: dict[str, Any] = {}
    results, samples = [], []
    for run, label in zip(runs, labels or [_label(run) for run in runs], strict=True):
        names = _add_parts(run, label, parts)
        renamed = _add_machines(run, machines)
        origin = pl.col("run").fill_null("").replace(names)
        results.append(run.results.with_columns(origin, pl.col("machine").replace(renamed)))
        samples.append(run.samples.with_columns(origin))
    meta = {
        "format_version": FORMAT_VERSION,
        "config": {"name": " + ".join(dict.fromkeys(run.name for run in runs))},
        "complete": all(run.complete for run in runs),
        "machines": machines,
        "runs": parts,
    }
    return Run(
        _pair_lone_backends(pl.concat(results, how="diagonal_relaxed")),
        pl.concat(samples, how="diagonal_relaxed"),
        meta,
    )


def _label(run: Run) -> str:
    return run.directory.resolve().name if run.directory else run.meta.get("file", run.name)


def _unused(name: str, taken: Container[str]) -> str:
    candidates = (name if n == 1 else f"{name} ({n})" for n in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)


def _add_parts(run: Run, label: str, parts: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Gives the new name for each value of the run's `run` column, with "" for null."""
    names = {}
    for old in dict.fromkeys([*run.meta.get("runs", ()), *run.results["run"]] or [None]):
        name = _unused(old or label, parts)
        parts[name] = run.parts.get(old, run.meta)
        names[old or ""] = name
    return names


def _add_machines(run: Run, machines: dict[str, Any]) -> dict[str, str]:
    """Gives the new label of each machine: those that are alike share one, and no others."""
    renamed = {}
    for label, machine in run.meta.get("machines", {}).items():
        alike = (name for name, known in machines.items() if hardware(known) == hardware(machine))
        renamed[label] = next(alike, None) or _unused(label, machines)
        machines[renamed[label]] = machine
    return renamed


def _pair_lone_backends(results: pl.DataFrame) -> pl.DataFrame:
    """strided-rs's Rust and Python halves each write a CSV: together they have a baseline."""
    is_lone = pl.col("checked").eq_missing(False) & pl.col("baseline").is_null()
    lone = results.filter(is_lone)
    if lone.is_empty() or lone.select(CELL).is_duplicated().any():
        return results
    return pl.concat([results.filter(~is_lone), with_speedups(lone)])
