"""Measures cases with pinned workers that take turns on the same pages."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.journal import Journal
from orchestrator.machine import Machine
from orchestrator.measuring.crew import Crew
from orchestrator.measuring.progress import CaseProgress
from orchestrator.measuring.rows import result_rows, sample_columns
from orchestrator.measuring.trial import LEAST_REFEREE_SECONDS, Outcome, try_case
from orchestrator.results import RunError
from orchestrator.suite import Suite
from runners.case import Case


def measure_cases(suite: Suite, cases: Sequence[Case], directory: Path) -> None:
    """Journals each of `cases` that is missing. Several hosts may share a run's directory."""
    journal = Journal(directory, suite)
    if not (cases := [case for case in cases if not journal.has(case)]):
        return
    machine = Machine.here()
    with CaseProgress(cases) as progress, Crew(suite, machine, timed=True) as crew:
        _require_referee(crew)
        simd, crate = crew.referee.request("extension", timeout=LEAST_REFEREE_SECONDS)
        label, description = machine.label, machine.describe() | {"simd": simd}
        for case in progress:
            outcome = try_case(case, crew, progress.tick)
            record = {
                "machine": label,
                "description": description,
                "versions": {"strided-kernel": crate} if crate else {},
                "workers": [seat.describe() for seat in crew.contenders() if seat.greeting],
                "rows": list(result_rows(outcome, suite.baseline)),
                "samples": list(sample_columns(outcome)),
            }
            journal.write(case, record)


def check_cases(suite: Suite) -> Iterator[tuple[Case, Outcome]]:
    """Checks every cell, and times none."""
    with CaseProgress(suite.cases) as progress, Crew(suite, Machine.here(), timed=False) as crew:
        _require_referee(crew)
        for case in progress:
            yield case, try_case(case, crew, progress.tick)


def _require_referee(crew: Crew) -> None:
    if broken := crew.referee.broken:
        raise RunError(f"workers {broken.detail}. Check that `python -c 'import torch'` works.")
