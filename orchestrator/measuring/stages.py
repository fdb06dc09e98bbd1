"""Takes one case through its stages: fill, check, time and probe, audit, check on harder values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from orchestrator.measuring import awake, rounds
from orchestrator.measuring.cell import Cell
from orchestrator.measuring.fillings import AUDIT_SECONDS, LAST_RESORTS, audit_count, later_fillings
from orchestrator.measuring.shrinking import UNSHRINKABLE
from orchestrator.measuring.trials import trials
from orchestrator.measuring.workers import Workers
from orchestrator.planning import Lane, memory_needed, too_large
from orchestrator.results.schema import LIMIT
from runners.worker import protocol
from runners.worker.arena import arena_bytes, operands
from runners.worker.backends import ONE_THREAD
from runners.worker.case import Case
from runners.worker.protocol import Accounts, CellFailure, Reply, Request
from runners.worker.timing.cpu import CACHED_MS

LEAST_REFEREE_SECONDS = 300.0
"""The reference is slower than any backend, and a short `timeout` is not meant for it."""

TEMPORARIES = 4
"""Times a case's memory that a backend may hold before it counts as leaking: an i64 offset for
each 16-bit element takes that much."""

UNTIMED_ROUNDS = 3
"""`check` repeats calls too, since some faults show only then."""

DESCRIPTIONS = {
    "exact": "other values",
    "wide": "values that use every bit",
    "special": "full-width and special values",
    "sparse": "mostly zeros",
    "large": "values of very different sizes",
    "small": "very small values",
}
UNJUDGED = (
    "zeros, or an answer 10% off, would pass on every input tried: the result is constant, or "
    "rounding swamps it; use a wider dtype, or return a value that depends on the arguments"
)


class RefereeFailure(Exception):
    """The case could not be filled or judged, which is no backend's fault."""


@dataclass
class Outcome:
    cells: list[Cell]
    limits: list[Cell]
    accounts: Accounts | None = None
    baselines: dict[Lane, str] = field(default_factory=dict)
    """Where a negative stride rules out the run's own baseline."""


def run_case(case: Case, workers: Workers, tick: Callable[[], None]) -> Outcome:
    workers.ready(case.allocate)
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
    for trial, cells in trials(case, interpreted):
        workers.ready(case.allocate)
        Stages(trial, workers, cells, tick, shrunk=trial is not case).run(outcome)
    return outcome


@dataclass
class Stages:
    case: Case
    workers: Workers
    cells: Sequence[Cell]
    tick: Callable[[], None]
    shrunk: bool = False
    probed: bool = True
    """Whether the referee knows what the timed calls should give."""
    _idempotent = False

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
        fill = protocol.Fill(self.case)
        filled = self._fill(fill)
        for cell in self.cells:
            with cell.guarded():
                cell.ask(protocol.Bind(self.case, filled.borrowed))
                cell.first_call_ms = self._check(cell, fill)
        for lane in dict.fromkeys(cell.lane for cell in self._repeatable()):
            cells = [cell for cell in self._repeatable() if cell.lane == lane]
            self._repeat(cells, outcome)
            for cell in cells:
                with cell.guarded("in a later call: "):
                    count = audit_count(self.case, filled.returned_bytes)
                    self._audit(cell, fill, 1 if self._repeats_a_cell(cell) else count)
        # New values and indices at the same addresses: whatever was cached is now wrong.
        later = later_fillings(self.case, thorough=bool(self._repeatable()))
        for turn, filling in enumerate([*later, *LAST_RESORTS], start=1):
            cells = [c for c in self.cells if c.ok and not (c.judged and filling in LAST_RESORTS)]
            if cells:
                self._check_on(protocol.Fill(self.case, filling, turn), cells)
        for cell in self.cells:
            if not cell.judged:
                cell.fail("unchecked", UNJUDGED)

    def _repeatable(self) -> list[Cell]:
        return [c for c in self.cells if c.ok and c.worker and not c.worker.job.interpreted]

    def _repeats_a_cell(self, cell: Cell) -> bool:
        """Whether an earlier lane has run the very same code, whatever its thread count."""
        first = next((each for each in self._repeatable() if each.backend == cell.backend), cell)
        return first is not cell and cell.worker is not None and cell.worker.job.use in ONE_THREAD

    def _fill(self, fill: protocol.Fill) -> protocol.Filled:
        filled = self._referee(fill)
        self.workers.reserve(arena_bytes(self.case) + filled.returned_bytes)
        return filled

    def _check_on(self, fill: protocol.Fill, cells: list[Cell]) -> None:
        try:
            self._fill(fill)
        except CellFailure:  # a region's function may refuse such values
            return
        # One backend's cells follow each other, since the referee remembers the last legal result.
        for cell in sorted(cells, key=lambda cell: cell.backend):
            with cell.guarded(f"after its inputs changed to {DESCRIPTIONS[fill.filling]}: "):
                self._check(cell, fill)

    def _check(self, cell: Cell, fill: protocol.Fill, audit: int | None = None) -> float:
        """Has one call judged whole. Returns its milliseconds."""
        self.tick()
        assert cell.worker is not None
        device = "cpu" if cell.worker.job.interpreted else cell.lane.device
        self._referee(protocol.Reset(protected=audit is not None))
        # A long call is a slice by itself, and one that updates its operand must come first.
        ends_slice = audit == 0 and self._idempotent and cell.median_ms < CACHED_MS
        called = cell.ask(protocol.CallOnce(fill, ends_slice))
        cell.judged |= self._referee(protocol.Judge(device, called.results))
        return called.ms

    def _repeat(self, cells: list[Cell], outcome: Outcome) -> None:
        """Has the cells of one lane take turns, and then has what their probes read judged."""
        suite, lane = self.workers.suite, cells[0].lane
        self.tick()
        self._referee(protocol.Reset(protected=True))
        script = self._referee(protocol.WriteScript(lane.device))
        self._idempotent = script.written in ((), ("out",))
        limits = []
        if lane in self.workers.limits:
            outcome.accounts = outcome.accounts or self._referee(protocol.Count())
            limits = [Cell(LIMIT, lane, self.workers.limits[lane], LEAST_REFEREE_SECONDS)]
            outcome.limits += limits
        if not self.probed:
            script = script._replace(variants=tuple(v._replace(probes=()) for v in script.variants))
        for cell in cells:
            if script.most_calls:  # the worker keeps a copy of what it finds
                self._referee(protocol.Reset(protected=True))
            with cell.guarded("while warming up: "):
                cell.ask(protocol.Warm(suite.warmups, script))
        for limit in limits:
            with limit.guarded():
                assert outcome.accounts is not None
                limit.ask(protocol.BindLimit(self.case, outcome.accounts))
        shuffler = Random(f"{suite.seed} {self.case.name} {self.case.dtype} {lane.threads}")
        runs = self._runs(cells)
        is_reversed = any(operand.is_reversed for _, operand in operands(self.case))
        refusing = (c.backend for c in self.cells if c.lane == lane and c.status == "unsupported")
        if is_reversed and suite.baseline in refusing:
            outcome.baselines[lane] = cells[0].backend
        rounds.play([*cells, *limits], outcome.baselines.get(lane, suite.baseline), runs, shuffler)
        for cell in cells if self.probed else ():
            with cell.guarded():
                readings = tuple(reading for taken in cell.slices for reading in taken.readings)
                self._referee(protocol.Review(lane.device, readings))
        for cell in (*cells, *limits) if limits else ():
            if cell.ok and cell.worker:
                with cell.guarded():
                    cell.observations = cell.ask(protocol.Observe())
                    used = cell.observations.threads_used
                    cell.worker.threads_used = max(cell.worker.threads_used or 0, used)

    def _runs(self, cells: list[Cell]) -> int | None:
        return self.workers.suite.runs if self.workers.timed else UNTIMED_ROUNDS

    def _audit(self, cell: Cell, fill: protocol.Fill, count: int) -> None:
        start = awake.clock()
        for number in range(count if cell.ok else 0):
            self._check(cell, fill, number)
            if (awake.clock() - start) * (number + 2) / (number + 1) > AUDIT_SECONDS:
                break

    def _referee(self, request: Request[Reply]) -> Reply:
        timeout = self.workers.suite.timeout
        if self.case.op != "region":  # a region's function is the user's, and may hang
            timeout = max(timeout, LEAST_REFEREE_SECONDS)
        try:
            return self.workers.referee.request(request, timeout)
        except CellFailure as failure:
            if failure.status in ("wrong", "unchecked"):
                raise
            raise RefereeFailure(f"the case could not be set up: {failure.detail}") from failure
