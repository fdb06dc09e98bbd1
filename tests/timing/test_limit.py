"""What the limit's streaming pass reads and writes."""

import os

import pytest

from orchestrator.config import load_suite
from runners import _native
from runners.worker.arena import Pages
from runners.worker.checking.referee import Referee
from runners.worker.protocol import Count, Fill, Job
from runners.worker.roles import LimitRole


@pytest.fixture
def streamed(tmp_path, monkeypatch):
    """The buffers of the pass for a region of one argument."""
    descriptor = os.memfd_create("test")
    os.ftruncate(descriptor, 1 << 20)
    monkeypatch.setattr(_native, "Stream", lambda reads, write, variant: (reads, write))

    def buffers(source):
        (tmp_path / "f.py").write_text(f"import torch\nf = {source}\n")
        case = "{name: f, op: region, fn: 'f.py:f', args: [[2, 300]]}"
        (tmp_path / "suite.yaml").write_text(f"cases: [{case}]")
        (case,), pages = load_suite(tmp_path / "suite.yaml").cases, Pages(descriptor)
        referee = Referee(Job("referee", (0,)), pages)
        referee.answer(Fill(case))
        return LimitRole(Job("limit", (0,)), pages)._streams(case, referee.answer(Count()))[0]

    yield buffers
    os.close(descriptor)


def test_a_modules_parameters_are_read_too(streamed):
    reads, write = streamed("torch.nn.Linear(300, 200, bias=False)")
    assert (sum(map(len, reads)), len(write)) == (4 * (600 + 300 * 200), 4 * 400)


def test_an_update_reads_the_lines_that_it_writes(streamed):
    (read,), write = streamed("lambda x: x.mul_(2.0)")
    assert (read.data_ptr(), len(read)) == (write.data_ptr(), len(write))
