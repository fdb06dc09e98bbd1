"""Checks a Triton backend under the interpreter, once for each of its autotune configs."""

from collections.abc import Callable

from runners.worker.arena import Pages
from runners.worker.checking.referee import Referee
from runners.worker.interpreter import InterpreterLimit, KernelFault, check_guarded
from runners.worker.protocol import Called, CellFailure, Fill, Job, Judge, Reset


def check_interpreted(call: Callable[[], Called], fill: Fill, job: Job, pages: Pages) -> Called:
    # The run's referee sees only the last config's outcome, so each is also judged in here.
    referee, outcomes = Referee(job, pages), []
    referee.answer(fill)

    def attempt() -> str | None:
        referee.answer(Reset())
        try:
            outcomes.append(call())
            referee.answer(Judge(results=outcomes[-1].results))
        except CellFailure as failure:
            return failure.detail
        return None

    try:
        problem = check_guarded(job.seed + fill.turn, attempt)
    except KernelFault as fault:
        raise CellFailure("wrong", str(fault)) from fault
    except InterpreterLimit as limit:
        raise CellFailure("skipped", str(limit)) from limit
    if problem is not None:
        raise CellFailure("wrong", problem)
    return outcomes[-1]
