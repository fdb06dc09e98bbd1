"""Scheduling, stopping, verdicts and flags, on scripted timings."""

from collections import Counter
from dataclasses import replace
from math import exp
from random import Random
from types import SimpleNamespace

import pytest

from orchestrator.measuring import rounds, verdicts
from orchestrator.measuring.cell import Cell
from orchestrator.measuring.flags import decided_by_python, flags
from orchestrator.measuring.rows import result_rows
from orchestrator.measuring.stages import Outcome
from orchestrator.measuring.verdicts import Estimate
from orchestrator.planning import Lane
from runners.worker.protocol import Accounts, CellFailure, Loaded, Observations, Slice


class Script:
    """Backends whose times have noise, spikes, and a drift that all of them share."""

    def __init__(self, times, noise=0.0, spikes=0.0, seed=0, runs=None, crash=None):
        self.random, self.now, self.order = Random(seed), 0.0, []
        self.times, self.noise, self.spikes, self.crash = times, noise, spikes, crash
        self.cells = {name: Cell(name, lane(1), Worker(self, name), 1e9) for name in times}
        rounds.play([*self.cells.values()], "base", runs, Random(seed), lambda: self.now)

    def slice(self, name):
        drift = 1 + 0.5 * (len(self.order) // len(self.times) % 3) * bool(self.noise)
        self.order.append(name)
        if self.crash == (name, self.order.count(name)):
            raise CellFailure("error", "boom")
        ms = self.times[name] * drift * exp(self.random.gauss(0, self.noise))
        ms *= 3 if self.random.random() < self.spikes else 1
        self.now += ms / 1e3
        return Slice((ms,))

    def speedup(self):
        return verdicts.speedup(self.cells["base"].slices, self.cells["other"].slices)

    @property
    def rounds(self):
        return len(self.cells["base"].slices)


class Worker:
    def __init__(self, script, name):
        self.request = lambda method, timeout: script.slice(name)


def lane(threads):
    return Lane("cpu", threads, tuple(range(threads)), "warm")


def verdict_counts(slowdown):
    times = {"base": 1, "other": slowdown}
    trials = (Script(times, noise=0.04, spikes=0.04, seed=seed) for seed in range(300))
    return Counter(verdicts.verdict(trial.speedup()) for trial in trials)


def test_unchanged_code_is_hardly_ever_called_changed():
    counts = verdict_counts(1)
    assert counts["faster"] + counts["slower"] <= 3
    assert counts["same"] > 270


def test_ten_percent_slower_is_called_slower():
    assert verdict_counts(1.1)["slower"] >= 285


def test_intervals_hold_the_truth_about_as_often_as_they_claim():
    ratios = [
        Script({"base": 2, "other": 1}, noise=0.03, spikes=0.04, seed=seed).speedup()
        for seed in range(300)
    ]
    assert 0.9 <= sum(ratio.low <= 2 <= ratio.high for ratio in ratios) / 300 < 1


def test_everyone_has_one_turn_a_round_in_changing_order():
    script = Script({"base": 1, "other": 1, "limit": 1}, runs=30)
    turns = [tuple(script.order[at : at + 3]) for at in range(0, 90, 3)]
    assert len(script.order) == 90
    assert all(len(set(turn)) == 3 for turn in turns) and len(set(turns)) == 6


@pytest.mark.parametrize(
    ("times", "noise", "expected"),
    [
        ({"base": 1, "other": 2}, 0, rounds.FEWEST_TO_TRUST),
        ({"base": 1, "other": 1}, 0.5, rounds.BUDGET_ROUNDS * rounds.PATIENCE),
        ({"base": 900, "other": 300}, 0, rounds.FEWEST_PAIRED),
        ({"base": 900, "limit": 50}, 0, rounds.FEWEST_ALONE),
    ],
)
def test_rounds_stop_when_tight_or_spent(times, noise, expected):
    assert Script(times, noise).rounds == expected


def test_a_settled_backend_leaves_while_a_doubtful_one_goes_on():
    script = Script({"base": 1, "other": 1.05, "clear": 3}, 0.02)
    rounds = {name: len(cell.slices) for name, cell in script.cells.items()}
    assert rounds["clear"] <= 20 < rounds["other"] == rounds["base"]


def test_a_cell_that_fails_loses_its_times_and_the_rest_go_on():
    script = Script({"base": 1, "other": 2, "bad": 1}, runs=8, crash=("bad", 3))
    assert (script.cells["bad"].status, script.cells["bad"].slices) == ("error", [])
    assert script.speedup().value == pytest.approx(0.5) and script.rounds == 8


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        ((1.2, 1.1, 1.3), "faster"),
        ((0.9, 0.85, 0.95), "slower"),
        ((0.9, 0.85, 0.96), "inconclusive"),
        ((1.04, 1.035, 1.045), "same"),
        ((1.2, 0.9, 1.6), "inconclusive"),
        ((1.0, 0.9, 1.1), "inconclusive"),
    ],
)
def test_verdicts(ratio, expected):
    assert verdicts.verdict(Estimate(*ratio)) == expected


def test_one_round_settles_nothing():
    assert verdicts.verdict(Script({"base": 9, "other": 1}, runs=1).speedup()) == "inconclusive"


def timed(ms, threads=1, disturbed=0, throttled=None, mixed=None, **disturbance):
    slices = [Slice((ms,), **(disturbance if at < disturbed else {})) for at in range(10)]
    seen = Observations(throttled=throttled, mixed_slowdown=mixed)
    return Cell("mine", lane(threads), None, 0, slices=slices, observations=seen)


@pytest.mark.parametrize(
    ("cell", "limit_ms", "symptom"),
    [
        (timed(1), 1.2, None),
        (timed(1), 5, "5.0x as fast as streaming"),
        (timed(0.001), 0.003, None),
        (timed(1, disturbed=5, faults=500), 1, "page faults"),
        (timed(1, disturbed=5, waited_ms=0.5), 1, "waited for their CPUs"),
        (timed(1, disturbed=1, waited_ms=0.5), 1, None),
        (timed(2, threads=2), 1, "2.0x slower on 2 threads than on 1"),
        (timed(1, mixed=70), 1, "70x slower between PyTorch's threaded ops"),
        (timed(1, throttled="heat"), None, "throttled: heat"),
    ],
)
def test_flags_give_symptom_cause_and_remedy(cell, limit_ms, symptom):
    found = list(flags(cell, limit_ms, [timed(1), cell]))
    assert len(found) == (symptom is not None)
    assert all(symptom in flag and ": " in flag and "; " in flag for flag in found)


@pytest.mark.parametrize(("baseline", "speedups"), [("base", [1, None, 2]), ("fast", [None] * 3)])
def test_a_time_far_beyond_the_limit_is_compared_with_nothing(baseline, speedups):
    cells = [replace(timed(ms), backend=n) for n, ms in (("base", 8), ("fast", 1), ("good", 4))]
    rows = list(result_rows(Outcome(cells, [timed(3)], Accounts(8, 8)), baseline))
    assert [row.get("speedup") for row in rows] == pytest.approx(speedups)
    assert (rows[1]["median_ms"], rows[1]["pct_of_limit"], rows[1].get("verdict")) == (
        1,
        None,
        None,
    )


@pytest.mark.parametrize(("python_ms", "flagged"), [(0.0007, True), (0.002, False)])
def test_a_native_win_is_flagged_where_pythons_cost_decides_it(python_ms, flagged):
    native = replace(timed(0.0003), worker=SimpleNamespace(loaded=Loaded((), (), native=True)))
    found = list(decided_by_python(native, timed(python_ms)))
    assert [flag.startswith("`slower` if both") for flag in found] == [True] * flagged
