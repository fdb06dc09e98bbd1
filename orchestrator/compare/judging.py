"""Telling a regression from noise, over hundreds of cells at once.

A run's intervals cover its rounds, but not what is fixed for the whole run, such as the physical
pages that its operands landed on. That noise is estimated from how all the cells moved. Cells are
tested alone and in groups, because a shift too small to prove in one cell is plain in twenty.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from statistics import NormalDist, fmean, harmonic_mean, median, quantiles
from typing import Literal

from orchestrator.compare.pairing import Change

Verdict = Literal["regression", "improvement", "inconclusive", "same"]

# The chance that unchanged code fails the gate, shared out over all the tests (Bonferroni). It is
# far under the aim of one compare in ten, since timing noise has heavier tails than a normal's.
FALSE_ALARM = 0.002
# Between-run noise of one cell. Page placement moves a cell by a few percent: that is assumed
# where there are too few cells to measure it, and no measurement is believed below the floor.
ASSUMED_NOISE = 0.03
NOISE_FLOOR = 0.015
CELLS_TO_MEASURE_NOISE = 12
GAINS_TO_FIT_TAIL = 5
# A backend's cells share one process, whose luck with memory layout no averaging removes.
PROCESS_NOISE = 0.012
# Where a worker's threads happen to share cache lines on its heap, one case can be much slower
# than in its twin: up to 1.4 times, for PyTorch. So a threaded cell needs this much if its case
# moved at no other thread count.
THREADED_LUCK = math.log(1.5)
# A flagged cell met page faults or other load, so its own intervals are believed half as much.
FLAGGED_FACTOR = 2
# For normal noise: a deviation in median absolute deviations, and a median's error over a mean's.
MAD_TO_DEVIATION = 1.483
MEDIAN_OVER_MEAN = 1.253

GROUPINGS: dict[str, Callable[[Change], Hashable]] = {
    "the whole backend": lambda change: None,
    "its thread count": lambda change: change.cell.threads,
    "its op": lambda change: change.op,
    "its dtype": lambda change: change.cell.dtype,
    "its case": lambda change: change.cell.benchmark,
}


@dataclass(frozen=True)
class Judgement:
    change: Change
    verdict: Verdict
    error: float
    """The standard error of its slowdown, noise between runs included."""
    margin: float
    """The slowdown that it would need to fail the gate by itself."""
    why: str


def judge(changes: list[Change], threshold: float) -> list[Judgement]:
    errors = _errors(changes)
    groups = [
        (name, group)
        for name, key in GROUPINGS.items()
        for group in _grouped(changes, key)
        if _independent(group) > 1
    ]
    z = NormalDist().inv_cdf(1 - FALSE_ALARM / max(len(changes) + len(groups), 1))
    band = math.log1p(threshold)

    proofs = _proofs(groups, errors, band, z)
    gains = [
        -change.slowdown / errors[change] if _proven([change], 0) else 0
        for change in changes
        if (change, "improvement") not in proofs
    ]
    lone_z = _widened(z, gains)

    moved = Counter(_case_and_way(change) for change in changes if abs(change.slowdown) > band)

    judgements = []
    for change in changes:
        margin = max(band, lone_z * errors[change])
        if change.cell.threads != 1 and moved[_case_and_way(change)] < 2:
            margin = max(margin, THREADED_LUCK)
        verdict = _direction(change.slowdown)
        if abs(change.slowdown) <= band:
            verdict, why = "same", "under the threshold"
        elif (change, verdict) in proofs:
            why = f"shown by {proofs[change, verdict]}"
        elif _proven([change], margin):
            why = "shown by this cell alone"
        elif abs(change.slowdown) > margin:
            verdict, why = "inconclusive", "the baseline or the limit moved here"
        else:
            verdict, why = "inconclusive", "within noise"
        judgements.append(Judgement(change, verdict, errors[change], margin, why))
    return judgements


def _proofs(
    groups: list[tuple[str, list[Change]]], errors: dict[Change, float], band: float, z: float
) -> dict[tuple[Change, Verdict], str]:
    """The name of the group that shows each cell's change.

    The clearest group goes first, and later ones are tested without its cells, so that a loss in
    half of a backend is not blamed on the other half.
    """
    scored = [
        (median(change.slowdown for change in group) / _group_error(group, errors), name, group)
        for name, group in groups
    ]
    proofs: dict[tuple[Change, Verdict], str] = {}
    for score, name, group in sorted(scored, key=lambda each: -abs(each[0])):
        verdict = _direction(score)
        rest = [change for change in group if (change, verdict) not in proofs]
        if rest and _proven(rest, max(band, z * _group_error(rest, errors))) == verdict:
            proofs |= {(change, verdict): name for change in rest}
    return proofs


def _proven(group: list[Change], margin: float) -> Verdict | None:
    slowdown = median(change.slowdown for change in group)
    if abs(slowdown) <= margin:
        return None
    # If the backend's own time does not show half of a change, it is the reference that moved.
    own = median(change.own_slowdown for change in group)
    return _direction(slowdown) if own / slowdown >= 0.5 else None


def _widened(z: float, gains: list[float]) -> float:
    """The standard errors that a lone cell needs, where outliers are commoner than a normal's.

    Noise is symmetric, so the largest unexplained gains show how large a loss it can fake. An
    exponential tail is fitted to their top twentieth. Real gains may at most double the bar.
    """
    count = len(gains) // 20
    if count < GAINS_TO_FIT_TAIL:
        return z
    *top, edge = sorted(gains, reverse=True)[: count + 1]
    reach = edge + (fmean(top) - edge) * math.log(count / FALSE_ALARM)
    return min(max(z, reach), 2 * z)


def _case_and_way(change: Change) -> Hashable:
    return change.cell._replace(threads=0), _direction(change.slowdown)


def _direction(slowdown: float) -> Verdict:
    return "regression" if slowdown > 0 else "improvement"


def _grouped(changes: list[Change], key: Callable[[Change], Hashable]) -> list[list[Change]]:
    """Groups never span backends, devices or references."""
    groups = defaultdict(list)
    for change in changes:
        groups[change.cell.backend, change.cell.device, change.reference, key(change)].append(
            change
        )
    return list(groups.values())


def _independent(group: list[Change]) -> int:
    """A case's thread counts run on the same pages, so they count once."""
    return len({(change.cell.benchmark, change.cell.dtype) for change in group})


def _group_error(group: list[Change], errors: dict[Change, float]) -> float:
    count = _independent(group)
    # A median is settled by its precise members, and hardly feels a few wild ones.
    typical = harmonic_mean([errors[change] for change in group])
    efficiency = MEDIAN_OVER_MEAN if len(group) > 2 else 1
    return math.hypot(efficiency * typical / math.sqrt(count), PROCESS_NOISE)


def _errors(changes: list[Change]) -> dict[Change, float]:
    errors = {}
    for pool in _grouped(changes, GROUPINGS["its thread count"]):
        noise = _noise([change.slowdown for change in pool])
        for change in pool:
            factor = FLAGGED_FACTOR if change.flagged else 1
            errors[change] = max(noise, factor * math.hypot(NOISE_FLOOR, change.error))
    return errors


def _noise(slowdowns: list[float]) -> float:
    """The deviation of cells that did not really change.

    It is read from the tail on the faster side, which regressions cannot widen. Real improvements
    can, so it is capped by the spread of the middle half.
    """
    if len(slowdowns) < CELLS_TO_MEASURE_NOISE:
        return ASSUMED_NOISE
    centre = median(slowdowns)
    middle = MAD_TO_DEVIATION * median(abs(slowdown - centre) for slowdown in slowdowns)
    tail = (centre - quantiles(slowdowns, n=20)[0]) / NormalDist().inv_cdf(0.95)
    # The estimate is raised by about its own standard error.
    return min(tail, 2 * middle) * (1 + 1 / math.sqrt(len(slowdowns)))
