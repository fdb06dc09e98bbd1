"""Takes one case through its stages: fill, check, time, check again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from orchestrator.measuring import rounds
from orchestrator.measuring.cell import Cell
from orchestrator.measuring.crew import Crew
from orchestrator.measuring.shrinking import UNSHRINKABLE, shrink
from orchestrator.planning import memory_needed, too_large
from orchestrator.results.schema import LIMIT
from runners.arena import arena_bytes
from runners.case import Case
from runners.protocol import Accounts, CellFailure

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


def try_case(case: Case, crew: Crew, tick: Callable[[], None]) -> Outcome:
    crew.ready()
    outcome = Outcome([Cell(*entrant, crew.suite.timeout) for entrant in crew.entrants], [])
    native: list[Cell] = []
    interpreted: list[Cell] = []
    for cell in outcome.cells:
        if cell.seat is None:
            cell.fail("skipped", str(cell.lane.skipped))
        elif cell.seat.broken:
            cell.fail(cell.seat.broken.status, cell.seat.broken.detail)
        else:
            (interpreted if cell.seat.job.interpreted else native).append(cell)
    if native:
        Trial(case, crew, native, tick).run(outcome)
    if interpreted:
        small, note = shrink(case)
        for cell in interpreted:
            if small is None:
                cell.fail("skipped", note)
            else:
                cell.detail = note
        if small is not None:
            Trial(small, crew, interpreted, tick, shrunk=small is not case).run(outcome)
    return outcome


@dataclass
class Trial:
    case: Case
    crew: Crew
    cells: Sequence[Cell]
    tick: Callable[[], None]
    shrunk: bool = False

    def run(self, outcome: Outcome) -> None:
        room = self.crew.room()
        if reason := too_large(self.case, room):
            for cell in self.cells:
                cell.fail("skipped", reason)
            return
        self.crew.reserve(arena_bytes(self.case))
        for seat in self.crew.contenders():
            seat.allow(TEMPORARIES * memory_needed(self.case), room - arena_bytes(self.case))
        try:
            self._stages(outcome)
        except RefereeFailure as failure:
            for cell in self.cells:
                if self.shrunk:  # a region's function may accept only the sizes that it was given
                    cell.fail("skipped", f"{UNSHRINKABLE}; {failure}")
                else:
                    cell.fail("error", str(failure))
        for cell in (*self.cells, *outcome.limits):
            if cell.seat:
                cell.seat.release(failed=cell.status == "error")
        self.crew.referee.release()

    def _stages(self, outcome: Outcome) -> None:
        self._referee("prepare", self.case, 0)
        for cell in self.cells:
            with cell.guarded():
                cell.ask("bind", self.case)
                cell.first_call_ms = self._check(cell, 0)
        if not any(cell.ok for cell in self.cells):
            return
        if self.crew.timed:
            self._referee("reset")
            outcome.accounts = self._referee("account")
            for lane, seat in self.crew.limits.items():
                if cells := [cell for cell in self.cells if cell.ok and cell.lane == lane]:
                    outcome.limits.append(Cell(LIMIT, lane, seat, LEAST_REFEREE_SECONDS))
                    self._time(cells, outcome.limits[-1], outcome.accounts)
        # New values and indices at the same addresses: whatever was cached is now wrong.
        self._referee("prepare", self.case, 1)
        for cell in self.cells:
            if cell.ok:
                with cell.guarded("after its inputs changed: "):
                    self._check(cell, 1)

    def _check(self, cell: Cell, turn: int) -> float:
        self.tick()
        self._referee("reset")
        ms: float = cell.ask("call", turn)
        self._referee("judge")
        return ms

    def _time(self, cells: list[Cell], limit: Cell, accounts: Accounts | None) -> None:
        suite = self.crew.suite
        self.tick()
        with limit.guarded():
            limit.ask("bind", self.case, accounts)
        for cell in cells:
            with cell.guarded("while warming up: "):
                cell.ask("warm", suite.warmups)
        shuffler = Random(f"{suite.seed} {self.case.name} {self.case.dtype} {limit.lane.threads}")
        rounds.play([*cells, limit], suite.baseline, suite.runs, shuffler)
        for cell in (*cells, limit):
            if cell.ok and cell.seat:
                with cell.guarded():
                    cell.observations = cell.ask("observations")
                    used = cell.observations.threads_used
                    cell.seat.threads_used = max(cell.seat.threads_used or 0, used)

    def _referee(self, method: str, *arguments: object) -> Any:
        timeout = self.crew.suite.timeout
        if self.case.op != "region":  # a region's function is the user's, and may hang
            timeout = max(timeout, LEAST_REFEREE_SECONDS)
        try:
            return self.crew.referee.request(method, *arguments, timeout=timeout)
        except CellFailure as failure:
            if failure.status == "wrong":
                raise
            raise RefereeFailure(f"the case could not be set up: {failure.detail}") from failure
