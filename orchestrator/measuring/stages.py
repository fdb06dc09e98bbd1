"""Takes one case through its stages: fill, check, time, check again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from orchestrator.measuring import rounds
from orchestrator.measuring.cell import Cell
from orchestrator.measuring.shrinking import UNSHRINKABLE, shrink
from orchestrator.measuring.workers import Workers
from orchestrator.planning import memory_needed, too_large
from orchestrator.results.schema import LIMIT
from runners.worker import protocol
from runners.worker.arena import arena_bytes
from runners.worker.case import Case
from runners.worker.protocol import Accounts, CellFailure, Reply, Request

LEAST_REFEREE_SECONDS = 300.0
"""The reference is slower than any backend, and a short `timeout` is not meant for it."""

TEMPORARIES = 4
"""Times a case's memory that a backend may hold before it counts as leaking: an i64 offset for
each 16-bit element takes that much."""


class RefereeFailure(Exception):
    """The case could not be filled or judged, which is no backend's fault."""


@dataclass
class Outcome:
    cells: list[Cell]
    limits: list[Cell]
    accounts: Accounts | None = None


def run_case(case: Case, workers: Workers, tick: Callable[[], None]) -> Outcome:
    workers.ready()
    outcome = Outcome(
        [Cell(*assignment, workers.suite.timeout) for assignment in workers.assignments], []
    )
    native: list[Cell] = []
    interpreted: list[Cell] = []
    for cell in outcome.cells:
        if cell.worker is None:
            cell.fail("skipped", str(cell.lane.skipped))
        elif cell.worker.broken:
            cell.fail(cell.worker.broken.status, cell.worker.broken.detail)
        else:
            (interpreted if cell.worker.job.interpreted else native).append(cell)
    if native:
        Stages(case, workers, native, tick).run(outcome)
    if interpreted:
        small, note = shrink(case)
        for cell in interpreted:
            if small is None:
                cell.fail("skipped", note)
            else:
                cell.detail = note
        if small is not None:
            Stages(small, workers, interpreted, tick, shrunk=small is not case).run(outcome)
    return outcome


@dataclass
class Stages:
    case: Case
    workers: Workers
    cells: Sequence[Cell]
    tick: Callable[[], None]
    shrunk: bool = False

    def run(self, outcome: Outcome) -> None:
        room = self.workers.room()
        if reason := too_large(self.case, room):
            for cell in self.cells:
                cell.fail("skipped", reason)
            return
        self.workers.reserve(arena_bytes(self.case))
        for worker in self.workers.timed_workers():
            worker.allow(TEMPORARIES * memory_needed(self.case), room - arena_bytes(self.case))
        try:
            self._stages(outcome)
        except RefereeFailure as failure:
            for cell in self.cells:
                if self.shrunk:  # a region's function may accept only the sizes that it was given
                    cell.fail("skipped", f"{UNSHRINKABLE}; {failure}")
                else:
                    cell.fail("error", str(failure))
        for cell in (*self.cells, *outcome.limits):
            if cell.worker:
                cell.worker.release(failed=cell.status == "error")
        self.workers.referee.release()

    def _stages(self, outcome: Outcome) -> None:
        self._referee(protocol.Fill(self.case, 0))
        for cell in self.cells:
            with cell.guarded():
                cell.ask(protocol.Bind(self.case))
                cell.first_call_ms = self._check(cell, 0)
        if not any(cell.ok for cell in self.cells):
            return
        if self.workers.timed:
            self._referee(protocol.Reset())
            outcome.accounts = self._referee(protocol.Count())
            for lane, worker in self.workers.limits.items():
                if cells := [cell for cell in self.cells if cell.ok and cell.lane == lane]:
                    outcome.limits.append(Cell(LIMIT, lane, worker, LEAST_REFEREE_SECONDS))
                    self._time(cells, outcome.limits[-1], outcome.accounts)
        # New values and indices at the same addresses: whatever was cached is now wrong.
        self._referee(protocol.Fill(self.case, 1))
        for cell in self.cells:
            if cell.ok:
                with cell.guarded("after its inputs changed: "):
                    self._check(cell, 1)

    def _check(self, cell: Cell, turn: int) -> float:
        self.tick()
        self._referee(protocol.Reset())
        ms = cell.ask(protocol.CallOnce(turn))
        self._referee(protocol.Judge())
        return ms

    def _time(self, cells: list[Cell], limit: Cell, accounts: Accounts | None) -> None:
        suite = self.workers.suite
        self.tick()
        with limit.guarded():
            limit.ask(protocol.Bind(self.case, accounts))
        for cell in cells:
            with cell.guarded("while warming up: "):
                cell.ask(protocol.Warm(suite.warmups))
        shuffler = Random(f"{suite.seed} {self.case.name} {self.case.dtype} {limit.lane.threads}")
        rounds.play([*cells, limit], suite.baseline, suite.runs, shuffler)
        for cell in (*cells, limit):
            if cell.ok and cell.worker:
                with cell.guarded():
                    cell.observations = cell.ask(protocol.Observe())
                    used = cell.observations.threads_used
                    cell.worker.threads_used = max(cell.worker.threads_used or 0, used)

    def _referee(self, request: Request[Reply]) -> Reply:
        timeout = self.workers.suite.timeout
        if self.case.op != "region":  # a region's function is the user's, and may hang
            timeout = max(timeout, LEAST_REFEREE_SECONDS)
        try:
            return self.workers.referee.request(request, timeout)
        except CellFailure as failure:
            if failure.status == "wrong":
                raise
            raise RefereeFailure(f"the case could not be set up: {failure.detail}") from failure
