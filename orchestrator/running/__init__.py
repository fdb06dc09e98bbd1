"""A run from start to finish: its directory, the missing cases, the tables and the report."""

from pathlib import Path

from orchestrator.building import built
from orchestrator.config.suite import Suite
from orchestrator.machine import Machine
from orchestrator.measuring.nursery import Nursery
from orchestrator.report import write_report
from orchestrator.results import Run, RunError, save
from orchestrator.running.assembling import assemble, start_of
from orchestrator.running.cases import measure_cases
from orchestrator.running.directories import locked, run_directory
from orchestrator.running.identity import conditions
from orchestrator.running.journal import Journal
from orchestrator.streams import steady_streams


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the report of the finished cases has been written."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"the finished cases are in {run.directory}")
        self.run = run


@steady_streams()
def run_suite(
    suite: Suite,
    command: list[str],
    output: Path | None = None,
    resume: bool = False,
    slurm_spec: str | None = None,
) -> Run:
    if slurm_spec is not None:
        from orchestrator.running import slurm

        slurm.parse(slurm_spec)
    run = measure_suite(built(suite), command, output, resume, slurm_spec)
    assert run.directory is not None
    write_report(run, run.directory)
    return run


def measure_suite(
    suite: Suite,
    command: list[str],
    output: Path | None = None,
    resume: bool = False,
    slurm_spec: str | None = None,
    nursery: Nursery | None = None,
) -> Run:
    """Saves the tables of a suite that is built. Only an interrupted run gets its report here."""
    directory = run_directory(suite.name, output, resume)
    with locked(directory):
        journal = Journal(directory, suite)
        # A cluster's nodes may differ, and each case records its own.
        machine = Machine.here().label if slurm_spec is None else "a Slurm cluster"
        start = journal.begin(conditions(suite, machine), start_of(suite))

        def finish() -> Run:
            run = assemble(suite, journal, command, start)
            save(run, directory)
            return run

        try:
            try:
                if slurm_spec is None:
                    measure_cases(suite, suite.cases, directory, nursery=nursery)
                elif missing := journal.missing():
                    from orchestrator.running import slurm

                    slurm.measure(suite, missing, directory, slurm_spec)
            except KeyboardInterrupt:
                write_report(run := finish(), directory)
                raise Interrupted(run) from None
            return finish()
        except RunError as error:
            raise RunError(f"{error}\nTo go on, add: --output {directory} --resume") from error
