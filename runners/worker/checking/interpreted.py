"""Checks a Triton backend under the interpreter, once for each of its autotune configs."""

from collections.abc import Callable

from runners.worker.arena import Pages
from runners.worker.case import Case
from runners.worker.checking.referee import Referee
from runners.worker.interpreter import InterpreterLimit, KernelFault, check_guarded
from runners.worker.protocol import CellFailure, Job


def check_interpreted(
    call: Callable[[], object], case: Case, turn: int, job: Job, pages: Pages
) -> None:
    # The run's referee sees only the last config's outcome, so each is also judged in here.
    referee = Referee(job, pages)
    referee.prepare(case, turn)

    def attempt() -> str | None:
        referee.reset()
        try:
            call()
            referee.judge()
        except CellFailure as failure:
            return failure.detail
        return None

    try:
        problem = check_guarded(job.seed + turn, attempt)
    except KernelFault as fault:
        raise CellFailure("wrong", str(fault)) from fault
    except InterpreterLimit as limit:
        raise CellFailure("skipped", str(limit)) from limit
    if problem is not None:
        raise CellFailure("wrong", problem)
