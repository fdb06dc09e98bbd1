"""Has the cells of one lane take turns, and decides when they have had enough."""

import time
from collections.abc import Callable, Sequence
from random import Random

from orchestrator.measuring import verdicts
from orchestrator.measuring.cell import Cell
from orchestrator.results.schema import LIMIT

TIGHT = 0.015
"""An interval this narrow is well inside the noise band, so more rounds would change no verdict."""

BUDGET_SECONDS = 0.2
"""For each backend in the lane: about forty rounds of a short call."""

PATIENCE = 5
"""Times the budget, while a verdict is inconclusive or an interval wider than the band."""

FEWEST_ALONE = 3
"""With nothing to compare, a median needs three rounds."""
FEWEST_PAIRED = 5
"""The fewest from which trimming drops a disturbed round."""
FEWEST_TO_TRUST = 10
"""Fewer rounds often agree by chance, and stopping on that would make intervals too narrow."""
MOST = 150


def play(
    cells: Sequence[Cell],
    baseline: str,
    runs: int | None,
    shuffler: Random,
    clock: Callable[[], float] = time.monotonic,
) -> None:
    """Appends a slice a round to each cell. One that fails drops out, and the rest go on."""
    start, rounds = clock(), 0
    while backends := [cell for cell in cells if cell.ok and cell.backend != LIMIT]:
        if rounds == runs or (not runs and _enough(backends, baseline, rounds, clock() - start)):
            return
        for cell in shuffler.sample(cells, len(cells)):
            if cell.ok:
                with cell.guarded("while being timed: "):
                    cell.slices.append(cell.ask("slice"))
        rounds += 1


def _enough(backends: Sequence[Cell], baseline: str, rounds: int, seconds: float) -> bool:
    base = next((cell for cell in backends if cell.backend == baseline), None)
    peers = [cell for cell in backends if cell is not base] if base else []
    if rounds < (FEWEST_PAIRED if peers else FEWEST_ALONE):
        return False
    if base and peers:
        estimates = [verdicts.speedup(base.slices, peer.slices) for peer in peers]
        unsure = any(
            verdicts.verdict(ratio) == "inconclusive" or 1 + ratio.spread > verdicts.BAND
            for ratio in estimates
        )
    else:
        estimates = [verdicts.estimate(verdicts.log_times(cell.slices)) for cell in backends]
        unsure = False
    budget = BUDGET_SECONDS * len(backends) * (PATIENCE if unsure else 1)
    if rounds < FEWEST_TO_TRUST:
        undecided = bool(peers) and any(verdicts.verdict(e) == "inconclusive" for e in estimates)
        return seconds >= budget and not undecided
    tight = all(estimate.spread <= TIGHT for estimate in estimates)
    return (tight and not unsure) or seconds >= budget or rounds >= MOST
