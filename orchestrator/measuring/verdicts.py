"""Speed-ups, their intervals and verdicts, from paired rounds."""

from collections.abc import Sequence
from math import exp, inf, log, sqrt
from statistics import fmean, median
from typing import NamedTuple

from scipy.special import stdtrit

from runners.worker.protocol import Slice

TRIM = 0.2
"""The share of rounds dropped at each end. The usual choice for a trimmed mean: nearly as
efficient as the mean on clean data, and blind to one disturbed round in five."""

BAND = 1.05
"""Ratios within this of 1 are `same`. Two workers of one backend differ by up to a few percent
for their whole lives, through code and heap addresses, and no number of rounds removes that."""

SHORTEST_MS = 1e-6
"""A GPU call that launches nothing can measure as zero."""


class Estimate(NamedTuple):
    """A ratio or a time, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def spread(self) -> float:
        """The half-width of the interval, as a share of the value."""
        return self.high / self.value - 1


def estimate(logs: Sequence[float]) -> Estimate:
    """The trimmed mean of one logarithm a round, with the Tukey-McLaughlin interval."""
    cut = int(TRIM * len(logs))
    kept = sorted(logs)[cut : len(logs) - cut]
    centre = fmean(kept)
    if len(kept) < 2:
        return Estimate(exp(centre), 0, inf)
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    middle = fmean(winsorized)
    squares = sum((value - middle) ** 2 for value in winsorized)
    reach = float(stdtrit(len(kept) - 1, 0.975)) * sqrt(squares / (len(kept) * (len(kept) - 1)))
    return Estimate(exp(centre), exp(centre - reach), exp(centre + reach))


def log_times(slices: Sequence[Slice]) -> list[float]:
    return [log(max(median(taken.ms), SHORTEST_MS)) for taken in slices]


def speedup(baseline: Sequence[Slice], other: Sequence[Slice]) -> Estimate:
    """From the ratios within rounds, so that whatever slowed a whole round cancels out."""
    pairs = zip(log_times(baseline), log_times(other), strict=False)  # one may have left early
    return estimate([theirs - ours for theirs, ours in pairs])


def verdict(ratio: Estimate, band: float = BAND) -> str:
    if ratio.low > band:
        return "faster"
    if ratio.high < 1 / band:
        return "slower"
    if ratio.low >= 1 / band and ratio.high <= band:
        return "same"
    return "inconclusive"


def undecided(ratio: Estimate) -> bool:
    """Whether an edge of the noise band lies inside the interval."""
    return any(ratio.low < edge < ratio.high for edge in (1 / BAND, BAND))
