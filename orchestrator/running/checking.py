"""Checking without timing: as text for the command, and as a run for Python."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.building import built
from orchestrator.config.suite import Suite
from orchestrator.machine import Machine
from orchestrator.measuring.progress import CaseProgress
from orchestrator.measuring.stages import run_case
from orchestrator.measuring.workers import Workers
from orchestrator.results import Run
from orchestrator.results.schema import FAILED, STATUSES
from orchestrator.running.assembling import assemble, start_of
from orchestrator.running.cases import measure_cases
from orchestrator.running.journal import Journal
from orchestrator.streams import steady_streams

NAMED = 3
"""Cases listed by name after a remark that many share."""


@steady_streams()
def checked_run(suite: Suite, command: list[str]) -> Run:
    """A run with no times, and no directory."""
    suite, started = built(suite), start_of(suite)
    with TemporaryDirectory() as directory:
        measure_cases(suite, suite.cases, Path(directory), timed=False)
        return assemble(suite, Journal(directory, suite), command, started)


def check_suite(suite: Suite, say: Callable[[str], None]) -> bool:
    """Says what failed, what was skipped or shrunk, and the totals. True if nothing failed."""
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    remarks: dict[str, dict[str, None]] = defaultdict(dict)
    failures, suite = [], built(suite)
    with CaseProgress(suite.cases) as progress, Workers(suite, Machine.here(), False) as workers:
        outcomes = [(case, run_case(case, workers, progress.tick)) for case in progress]
    for case, outcome in outcomes:
        name = f"{case.name} {case.dtype}"
        for cell in outcome.cells:
            who = f"{cell.backend} on {cell.lane.device}"
            tallies[who][cell.status] += 1
            if cell.status in FAILED:
                where = f"{who} x{cell.lane.threads}, {name}"
                failures.append(f"{cell.status}: {where}: {cell.detail}")
            elif cell.detail:
                remarks[f"{cell.status}: {who}: {cell.detail}"][name] = None
    for remark, names in remarks.items():
        more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
        say(f"{remark} [{', '.join(list(names)[:NAMED])}{more}]")
    for failure in failures:
        say(failure)
    for who, tally in tallies.items():
        say(
            f"{who}: "
            + ", ".join(f"{tally[status]} {status}" for status in STATUSES if tally[status])
        )
    return not failures
