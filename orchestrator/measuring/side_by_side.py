"""Times two revisions of a backend in the same rounds, in one fresh pair of workers after another.

A process can be lucky or unlucky for its whole life, so a pair gives one ratio however many rounds
it plays, and the interval comes from the pairs.
"""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from math import log
from random import sample
from typing import NamedTuple

from orchestrator.config.suite import Suite
from orchestrator.machine import Machine
from orchestrator.measuring import rounds, verdicts
from orchestrator.measuring.cell import Cell
from orchestrator.measuring.nursery import Nursery
from orchestrator.measuring.stages import UNTIMED_ROUNDS, Outcome, Stages, run_case
from orchestrator.measuring.verdicts import Estimate
from orchestrator.measuring.workers import Workers
from runners.worker import protocol
from runners.worker.case import Case

FEWEST_PAIRS = 4
"""With fewer, the interval is too wide to decide anything."""
FEWEST_TO_DIFFER = 7
"""Trimming then drops a pair at each end, and five must agree on a change."""
MOST_PAIRS, MOST_IF_NO_LOSS = 64, 16
"""The first tells 10% from the band's 5% where pairs scatter by 10%, as threaded ones may. The
second is for a cell that is known not to be slower."""


class CellKey(NamedTuple):
    benchmark: str
    dtype: str
    device: str
    threads: int | None
    backend: str


Statuses = dict[CellKey, str]
"""`ok`, or another status with its cause after a colon."""


def status_text(status: str, detail: str | None) -> str:
    return status if status == "ok" or not detail else f"{status}: {detail}"


def checked(suite: Suite, nursery: Nursery) -> Statuses:
    """Takes every cell through all the checks of a run."""
    found = {}
    brief = replace(suite, runs=UNTIMED_ROUNDS)
    with Workers(brief, Machine.here(), True, nursery, with_limit=False) as workers:
        for case in sorted(suite.cases, key=lambda case: case.allocate):
            for cell in run_case(case, workers, lambda: None).cells:
                key = CellKey(
                    case.name, case.dtype, cell.lane.device, cell.lane.threads, cell.backend
                )
                found[key] = status_text(cell.status, cell.detail)
    return found


@dataclass
class Pairs:
    """What each pair of workers found in one cell."""

    old_ms: list[float] = field(default_factory=list)
    speedups: list[float] = field(default_factory=list)
    old: str = "ok"
    new: str = "ok"

    @property
    def ok(self) -> bool:
        return self.old == self.new == "ok"

    @property
    def speedup(self) -> Estimate:
        return verdicts.estimate([log(each) for each in self.speedups])

    @property
    def settled(self) -> bool:
        if not self.ok or (count := len(self.speedups)) < FEWEST_PAIRS:
            return not self.ok
        if verdicts.undecided(ratio := self.speedup):
            return count >= (MOST_PAIRS if ratio.low < 1 / verdicts.BAND else MOST_IF_NO_LOSS)
        return verdicts.verdict(ratio) == "same" or count >= FEWEST_TO_DIFFER

    def add(self, old: Cell, new: Cell) -> None:
        self.old, self.new = (status_text(cell.status, cell.detail) for cell in (old, new))
        if self.ok:
            self.old_ms.append(old.median_ms)
            self.speedups.append(verdicts.speedup(old.slices, new.slices).value)


def side_by_side(
    old: Suite, new: Suite, before: Statuses, after: Statuses, nursery: Nursery
) -> dict[CellKey, Pairs]:
    """The suites have one backend each. A cell is timed if it passed its checks on both sides."""
    name, absent = new.backends[0].name, "unsupported: not on this device"
    found = {
        cell: Pairs(old=before.get(cell, absent), new=after.get(cell, absent))
        for cell in after | before
    }
    sides = (replace(new.backends[0], name="new"), replace(old.backends[0], name="old"))
    both = replace(new, backends=sides, baseline="old")
    cases = sorted(zip(old.cases, new.cases, strict=True), key=lambda each: each[1].allocate)
    with Workers(both, Machine.here(), True, nursery, with_limit=False) as workers:
        while pending := {cell for cell, pairs in found.items() if not pairs.settled}:
            number = 1 + max(len(found[cell].speedups) for cell in pending)
            print(f"{name}, pair {number}: {len(pending)} of {len(found)} cells", file=sys.stderr)
            for former, case in cases:
                for cell, pair in _play(former, case, name, pending, workers).items():
                    found[cell].add(**pair)
            for worker in workers.timed_workers():
                worker.close()
    return found


def _play(
    former: Case, case: Case, name: str, pending: Collection[CellKey], workers: Workers
) -> dict[CellKey, dict[str, Cell]]:
    pairs: dict[CellKey, dict[str, Cell]] = {}
    for side, lane, worker in workers.assignments:
        if (key := CellKey(case.name, case.dtype, lane.device, lane.threads, name)) in pending:
            pairs.setdefault(key, {})[side] = Cell(side, lane, worker, workers.suite.timeout)
    if cells := [cell for pair in pairs.values() for cell in pair.values()]:
        workers.ready(case.allocate)
        # The referee has one revision of a region, and the other may give other results.
        probed = case.op != "region"
        Rounds(case, workers, cells, lambda: None, probed=probed, former=former).run(
            Outcome([], [])
        )
    return pairs


@dataclass(kw_only=True)
class Rounds(Stages):
    """The timed stage alone."""

    former: Case
    """As the old revision runs it."""

    def _stages(self, outcome: Outcome) -> None:
        fill = protocol.Fill(self.case)
        filled = self._fill(fill)
        cells = sample(self.cells, len(self.cells))
        for cell in cells:
            with cell.guarded():
                case = self.former if cell.backend == "old" else self.case
                cell.ask(protocol.Bind(case, filled.borrowed))
                self._referee(protocol.Reset())
                cell.first_call_ms = cell.ask(protocol.CallOnce(fill)).ms
        for lane in dict.fromkeys(cell.lane for cell in cells):
            if all(cell.ok for cell in cells if cell.lane == lane):
                self._repeat([cell for cell in cells if cell.lane == lane], outcome)

    def _runs(self, cells: list[Cell]) -> int:
        """Few, since another pair tells more than another round."""
        slow = min(cell.first_call_ms for cell in cells) > 1e3 * rounds.BUDGET_SECONDS
        return self.workers.suite.runs or (1 if slow else rounds.FEWEST_PAIRED)
