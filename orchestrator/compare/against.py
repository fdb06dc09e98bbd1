"""Judges the working tree against a revision, timed side by side."""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median

from orchestrator.building import built
from orchestrator.compare.comparison import Change, Comparison, Judgement
from orchestrator.compare.differences import listed
from orchestrator.config.suite import Suite
from orchestrator.measuring.nursery import Nursery
from orchestrator.measuring.side_by_side import CellKey, Pairs, checked, side_by_side, status_text
from orchestrator.measuring.verdicts import BAND, verdict
from orchestrator.results import Run, RunError
from orchestrator.results.schema import CELL, FAILED
from orchestrator.results.store import write_atomically
from orchestrator.revisions.copies import Absent, as_of, stand_ins
from orchestrator.revisions.git import Commit, Repository
from orchestrator.revisions.sources import gated
from orchestrator.running import measure_suite

RECORD = "against.json"


def against(
    suite: Suite,
    revision: str,
    nursery: Nursery,
    command: list[str],
    output: Path | None = None,
    resume: bool = False,
) -> Comparison:
    """Makes an ordinary run, which checks the working tree, and adds the gate's files to it."""
    repository = Repository.of(suite.source)
    commit = repository.commit(revision)
    parts, notes = gated(suite, repository)
    olds, added = {}, []
    for part in parts:
        try:
            olds[part.baseline] = part, as_of(part, repository, commit, afresh=True)
        except RunError as error:
            if not (isinstance(error, Absent) or part.backends[0].optional):
                raise RunError(f"as of {commit.id[:9]}, {error}") from None
            notes.append(f"{part.baseline} is not compared: {str(error).splitlines()[0]}.")
            added.append(part.baseline)
    for name in dict.fromkeys(
        each for _, old in olds.values() for each in stand_ins(old, repository)
    ):
        notes.append(f"{commit.id[:9]} has no {name}, so today's runs on both sides.")
    suite = built(suite)
    run = measure_suite(suite, command, output, resume, nursery=nursery)
    statuses = {
        CellKey(*(row[c] for c in CELL)): status_text(row["status"], row["detail"])
        for row in run.results.to_dicts()
    }
    cells = {
        cell: Pairs(old="unsupported: a new backend", new=status)
        for cell, status in statuses.items()
        if cell.backend in added and status.startswith(FAILED)
    }
    for backend in (each for each in suite.backends if each.name in olds):
        part, old = olds[backend.name]
        names = {case.name for case in part.cases}
        after = {
            cell: status
            for cell, status in statuses.items()
            if cell.backend == backend.name and cell.benchmark in names
        }
        print(f"checking {backend.name} as of {commit.id[:9]}", file=sys.stderr)
        new = replace(part, backends=(backend,))
        cells |= side_by_side(old, new, checked(old, nursery), after, nursery)
    rows = [cell._asdict() | asdict(pairs) for cell, pairs in cells.items()]
    record = {"commit": commit._asdict(), "notes": notes, "cells": rows}
    assert run.directory is not None
    write_atomically(run.directory / RECORD, json.dumps(record).encode())
    comparison = recorded(run, run.directory / RECORD)
    write_atomically(run.directory / "against.md", comparison.markdown().encode())
    return comparison


def recorded(run: Run, path: Path) -> Comparison:
    record = json.loads(path.read_bytes())
    cells = {CellKey(*map(row.pop, CELL)): Pairs(**row) for row in record["cells"]}
    notes = record["notes"]
    untimed = {cell: pairs for cell, pairs in cells.items() if not is_broken(pairs)}
    for kind, found in {
        "only the new is ok": {c: p.old for c, p in untimed.items() if p.new == "ok" != p.old},
        "it fails on both sides": {
            c: p.new for c, p in untimed.items() if p.new.startswith(FAILED)
        },
    }.items():
        if found:
            cause = next(iter(found.values()))
            notes.append(f"Not compared, since {kind}: {listed(list(found))} ({cause}).")
    judgements = [judged(cell, pairs) for cell, pairs in cells.items() if pairs.ok]
    broken = {cell: pairs.new for cell, pairs in cells.items() if is_broken(pairs)}
    title = f"The working tree against {Commit(**record['commit'])}"
    return Comparison(run, title, round(BAND - 1, 6), judgements, broken, notes)


def judged(cell: CellKey, pairs: Pairs) -> Judgement:
    old_ms, speedup = median(pairs.old_ms), pairs.speedup
    return Judgement(Change(cell, old_ms, old_ms / speedup.value, speedup), verdict(speedup))


def is_broken(pairs: Pairs) -> bool:
    """A cell that the old revision did not run must not arrive wrong either."""
    if pairs.old == "ok":
        return pairs.new != "ok"
    return pairs.new.startswith(FAILED) and not pairs.old.startswith(FAILED)
