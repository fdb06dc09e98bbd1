import os
from dataclasses import dataclass

import pytest

from orchestrator.config import load_suite
from runners.ops import OPS
from runners.worker.arena import Pages, arena_bytes
from runners.worker.checking.referee import Referee
from runners.worker.operands import Operands
from runners.worker.protocol import CellFailure, Job


@dataclass
class Bench:
    """A referee and a backend's operands over the same pages, in this process."""

    case: object
    pages: Pages

    def prepare(self, turn=0):
        self.referee = Referee(Job("referee", (0,)), self.pages)
        self.referee.prepare(self.case, turn)
        self.operands = Operands(self.case, self.pages)
        return self.operands.arguments

    def problem(self, function, turn=0):
        by_position, named = OPS[self.case.op].split(self.prepare(turn))
        self.referee.reset()
        function(*by_position, **named)
        try:
            self.referee.judge()
        except CellFailure as failure:
            return failure.detail
        return None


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
