import mmap
import os
import subprocess

import pytest

from orchestrator.measuring.flags import COLLAPSE
from runners.worker.probing import NoProber
from runners.worker.timing.cpu import BLOCK_MS, CpuTimer
from runners.worker.timing.threads import Threads


class Scripted:
    """A call that takes `ms` on a clock of its own."""

    def __init__(self, ms, cold=False):
        self.ms, self.now, self.events = ms, 0.0, []
        flush = (lambda: self.spend("flush", 50)) if cold else None
        cpus = tuple(os.sched_getaffinity(0))
        self.timer = CpuTimer(lambda: self.spend("call", self.ms), cpus, flush, lambda: self.now)
        self.timer.once()
        self.events.clear()

    def spend(self, event, ms):
        self.events.append(event)
        self.now += ms / 1e3


def test_short_calls_are_timed_in_blocks_and_reported_for_one_call():
    taken = Scripted(0.002).timer.slice()
    assert taken.calls == round(BLOCK_MS / 0.002)
    assert taken.ms == pytest.approx((0.002,) * 3)


@pytest.mark.parametrize(("ms", "calls", "timed"), [(10, 2, 1), (300, 1, 1), (1, 5, 3)])
def test_only_calls_short_enough_to_care_get_untimed_ones(ms, calls, timed):
    script = Scripted(ms)
    assert script.timer.slice().ms == pytest.approx((ms,) * timed)
    assert len(script.events) == calls


def test_a_first_call_that_compiled_does_not_set_the_pace_for_good():
    script = Scripted(5000)
    script.ms = 0.002
    assert [script.timer.slice().calls for _ in range(2)] == [1, 100]


def test_a_cold_slice_is_one_call_straight_after_an_untimed_flush():
    script = Scripted(0.002, cold=True)
    assert script.timer.slice().ms == pytest.approx((0.002,))
    assert script.events == ["flush", *["call"] * 4]  # the last three do not count


def test_warmups_are_counted():
    script = Scripted(1)
    script.timer.warm(7)
    assert len(script.events) == 7


def test_page_faults_in_the_timed_calls_are_counted():
    def allocate():
        with mmap.mmap(-1, 64 * mmap.PAGESIZE) as pages:
            pages[:: mmap.PAGESIZE] = bytes(64)

    taken = CpuTimer(allocate, tuple(os.sched_getaffinity(0)), None).slice()
    assert taken.faults >= 64 * taken.calls * len(taken.ms)


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="the kernel keeps no waits")
def test_another_process_on_the_cpu_shows_as_waiting():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, [min(allowed)])
        with subprocess.Popen(
            "cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as cat:
            os.set_blocking(cat.stdout.fileno(), False)

            def share_the_cpu():
                """Never sleeps, and cannot end until the other process has had the CPU."""
                cat.stdin.write(b"x")
                while not cat.stdout.read(1):
                    os.sched_yield()

            assert CpuTimer(share_the_cpu, (min(allowed),), None).slice().waited_ms > 0
    finally:
        Threads(tuple(allowed))


@pytest.mark.parametrize(("penalty", "collapses"), [(0.1, False), (8, True)])
def test_a_threaded_call_is_tried_between_pytorchs_ops(penalty, collapses):
    script = Scripted(0.1)

    def call():
        script.spend("call", 0.1 + penalty * (script.events[-1:] == ["other"]))

    def neighbour():
        return lambda: script.spend("other", 0.02)

    timer = CpuTimer(call, tuple(os.sched_getaffinity(0)), None, lambda: script.now, neighbour)
    assert timer.observations().mixed_slowdown is None
    timer._threads.most_used = 2
    assert (timer.observations().mixed_slowdown > COLLAPSE) == collapses


def test_a_short_call_that_is_quicker_on_repeated_inputs_is_timed_on_new_ones():
    script = Scripted(0)

    class Changing(NoProber):
        def around(self, *_):
            return lambda: script.spend("change", 0), self.begin

    def cached():
        script.spend("call", 0.03 if script.events[-1] == "change" else 0.004)

    timer = CpuTimer(cached, tuple(os.sched_getaffinity(0)), None, lambda: script.now)
    timer.prober = Changing()
    assert timer.slice().ms == pytest.approx((0.03,) * 3)
