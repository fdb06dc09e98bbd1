import os
from dataclasses import dataclass

import numpy as np
import pytest

from orchestrator.config import load_suite
from orchestrator.measuring.fillings import later_fillings
from runners.ops import OPS
from runners.worker.arena import Pages, arena_bytes
from runners.worker.checking.referee import Referee
from runners.worker.operands import Operands
from runners.worker.protocol import CellFailure, Fill, Job, Judge, Reset


@dataclass
class Bench:
    """A referee and a backend's operands over the same pages, in this process."""

    case: object
    pages: Pages

    def prepare(self, filling="timed", turn=None):
        self.referee = Referee(Job("referee", (0,)), self.pages)
        self.referee.answer(Fill(self.case, filling, filling != "timed" if turn is None else turn))
        self.operands = Operands(self.case, self.pages)
        return self.operands.arguments

    def problem(self, function, filling="timed", turn=None):
        by_position, named = OPS[self.case.op].split(self.prepare(filling, turn))
        self.referee.answer(Reset())
        with np.errstate(all="ignore"):
            function(*by_position, **named)
        try:
            self.referee.answer(Judge())
        except CellFailure as failure:
            return failure.detail
        return None

    def problems(self, function):
        """Those of every filling that a run would use."""
        fillings = enumerate(["timed", *later_fillings(self.case, thorough=False)])
        return [found for turn, kind in fillings if (found := self.problem(function, kind, turn))]


@pytest.fixture
def benches(tmp_path):
    """Makes a bench for each case that some YAML entries resolve to."""
    descriptor = os.memfd_create("test")

    def make(*entries):
        config = tmp_path / "suite.yaml"
        lines = (f"  - {{name: c{at}, {entry}}}\n" for at, entry in enumerate(entries))
        config.write_text("cases:\n" + "".join(lines))
        cases = load_suite(config).cases
        os.ftruncate(descriptor, max(map(arena_bytes, cases)))
        return [Bench(case, Pages(descriptor)) for case in cases]

    yield make
    os.close(descriptor)


@pytest.fixture
def bench(benches):
    return lambda entry: benches(entry)[0]
