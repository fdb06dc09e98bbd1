"""Measures cases into a run's journal."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.suite import Suite
from orchestrator.machine import Machine
from orchestrator.measuring.nursery import Nursery
from orchestrator.measuring.progress import CaseProgress
from orchestrator.measuring.rows import result_rows, sample_columns
from orchestrator.measuring.stages import run_case
from orchestrator.measuring.workers import Workers
from orchestrator.running.identity import code_keys
from orchestrator.running.journal import Journal
from runners.worker.case import Case


def measure_cases(
    suite: Suite,
    cases: Sequence[Case],
    directory: Path,
    timed: bool = True,
    nursery: Nursery | None = None,
) -> None:
    """Journals each of `cases` that is missing. Several hosts may share a run's directory."""
    journal = Journal(directory, suite)
    if not (cases := journal.missing(cases)):
        return
    cases.sort(key=lambda case: case.allocate)  # each change of it costs new workers
    machine = Machine.here()
    with CaseProgress(cases) as progress, Workers(suite, machine, timed, nursery) as workers:
        extension = workers.referee.loaded
        assert extension is not None
        label, description = machine.label, machine.describe() | {"simd": extension.simd}
        for case in progress:
            outcome = run_case(case, workers, progress.tick)
            for cell in () if timed else outcome.cells:
                cell.slices.clear()  # They were taken only to probe the calls.
            loaded = [worker.describe() for worker in workers.timed_workers() if worker.loaded]
            codes = code_keys(suite, case, loaded)
            rows = [
                row | {"code": codes.get((row["backend"], row["device"], row["threads"]))}
                for row in result_rows(outcome, suite.baseline)
            ]
            record = {
                "machine": label,
                "description": description,
                "versions": {"strided-kernel": extension.crate},
                "workers": loaded,
                "rows": rows,
                "samples": list(sample_columns(outcome)),
            }
            journal.write(case, record)
