"""A run from start to finish: its directory, the missing cases, the tables and the report."""

from datetime import UTC, datetime
from pathlib import Path

from orchestrator.building import built
from orchestrator.config.suite import Suite
from orchestrator.machine import Machine
from orchestrator.results import Run, RunError, save
from orchestrator.running.assembling import assemble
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
    suite = built(suite)
    directory = run_directory(suite.name, output, resume)
    with locked(directory):
        journal = Journal(directory, suite)
        # A cluster's nodes may differ, and each case records its own.
        machine = Machine.here().label if slurm_spec is None else "a Slurm cluster"
        now = datetime.now(UTC).isoformat(timespec="seconds")
        started = journal.begin(conditions(suite, machine), now)

        def finish() -> Run:
            from orchestrator.report import write_report

            run = assemble(suite, journal, command, started)
            save(run, directory)
            write_report(run, directory)
            return run

        try:
            try:
                if slurm_spec is None:
                    measure_cases(suite, suite.cases, directory)
                elif missing := journal.missing():
                    slurm.measure(suite, missing, directory, slurm_spec)
            except KeyboardInterrupt:
                raise Interrupted(finish()) from None
            return finish()
        except RunError as error:
            raise RunError(f"{error}\nTo go on, add: --output {directory} --resume") from error
