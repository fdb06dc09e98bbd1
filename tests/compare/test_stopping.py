"""How many pairs of workers a cell gets, and which commits are measured, on scripted timings."""

from itertools import cycle, pairwise
from random import Random

import pytest

from orchestrator.history.bisection import bisect
from orchestrator.measuring.side_by_side import Pairs
from orchestrator.measuring.verdicts import verdict


def settle(slowdowns):
    pairs = Pairs()
    while not pairs.settled:
        pairs.speedups.append(1 / next(slowdowns))
    return verdict(pairs.speedup), len(pairs.speedups)


@pytest.mark.parametrize(
    ("slowdowns", "outcome"),
    [
        ([1.0, 1.01], ("same", 4)),
        ([1.1, 1.11], ("slower", 7)),
        ([0.8, 0.81], ("faster", 7)),
        ([1.7, 1, 1, 1, 1], ("same", 5)),
        ([1.04, 1.06], ("inconclusive", 64)),
        ([0.94, 0.965], ("inconclusive", 16)),
    ],
)
def test_a_cell_gets_pairs_until_its_verdict_is_settled(slowdowns, outcome):
    assert settle(cycle(slowdowns)) == outcome


def test_lucky_processes_neither_fail_a_cell_nor_hide_a_loss():
    dice = Random(0)

    def pairs(slowdown):
        while True:
            old, new = (dice.choices([1, 1.6], [9, 1])[0] for _ in range(2))
            yield slowdown * new / old * dice.lognormvariate(0, 0.03)

    assert "slower" not in {settle(pairs(1))[0] for _ in range(400)}
    assert sum(settle(pairs(1.1))[0] == "slower" for _ in range(100)) >= 97


def search(levels, broken=()):
    """The neighbours between which the level changes, and every commit that was tried."""
    tried, compared = set(), set()

    def builds(at):
        tried.add(at)
        return at not in broken

    def differ(low, high):
        compared.add((low, high))
        return levels[low] != levels[high]

    measured = bisect(len(levels), builds, differ)
    assert compared >= set(pairwise(measured)) and not set(measured) & set(broken)
    return [(a, b) for a, b in pairwise(measured) if levels[a] != levels[b]], tried


def test_any_step_among_thirty_commits_is_named_within_ten():
    for guilty in range(1, 31):
        levels = [at >= guilty for at in range(31)]
        steps, tried = search(levels)
        assert steps == [(guilty - 1, guilty)] and len(tried) <= 8
        for broken in set(range(31)) - {guilty - 1, guilty}:
            steps, tried = search(levels, [broken])
            assert steps == [(guilty - 1, guilty)] and len(tried - {broken}) <= 10


def test_a_loss_and_its_repair_are_both_found():
    assert search([10 <= at < 20 for at in range(31)])[0] == [(9, 10), (19, 20)]
    assert search([at == 3 for at in range(11)]) == ([(2, 3), (3, 4)], set(range(11)))


def test_commits_that_do_not_build_are_passed_over():
    assert search([at >= 12 for at in range(31)], [0, 11, 12, 30])[0] == [(10, 13)]
    assert search([0, 1, 2], [0, 1, 2])[0] == search([0, 1, 2], [0, 2])[0] == []
