"""Has the cells of one lane take turns, and decides when they have had enough."""

from collections.abc import Callable, Sequence
from random import Random

from orchestrator.measuring import awake, verdicts
from orchestrator.measuring.cell import Cell
from orchestrator.results.schema import LIMIT
from runners.worker.protocol import TimeSlice

TIGHT = 0.015
"""An interval this narrow is well inside the noise band, so more rounds would change no verdict."""

BUDGET_SECONDS = 0.25
BUDGET_ROUNDS = 20
"""The seconds are for each backend in the lane. Whichever runs out first ends the rounds; on a
quiet machine twenty give an interval of about 2%."""

PATIENCE = 4
"""Times the budget, while a verdict could still go either way. It halves the interval."""

CURIOSITY = 2
"""The same for a clear winner whose ratio is still vague. No verdict depends on it."""

FEWEST_ALONE = 3
"""With nothing to compare, a median needs three rounds."""
FEWEST_PAIRED = 5
"""The fewest from which trimming drops a disturbed round."""
FEWEST_TO_TRUST = 10
"""Fewer rounds often agree by chance, and stopping on that would make intervals too narrow."""


def play(
    cells: Sequence[Cell],
    baseline: str,
    runs: int | None,
    shuffler: Random,
    clock: Callable[[], float] = awake.clock,
) -> None:
    """Appends a slice a round to each cell. One that fails or has had enough drops out."""
    rounds, seconds_each = 0, 0.0
    while rounds != runs:
        present = (cell for cell in cells if cell.ok and len(cell.slices) == rounds)
        backends = [cell for cell in present if cell.backend != LIMIT]
        base = [cell for cell in backends if cell.backend == baseline]
        peers = [cell for cell in backends if cell.backend != baseline]
        groups = [[*base, peer] for peer in peers] if base and peers else [backends]
        playing = {
            cell.backend
            for group in groups
            if group and (runs or not _enough(group, baseline, rounds, seconds_each))
            for cell in group
        }
        if not playing:
            return
        start = clock()
        for cell in shuffler.sample(cells, len(cells)):
            if cell.ok and cell.backend in (*playing, LIMIT):
                with cell.guarded("while being timed: "):
                    cell.slices.append(cell.ask(TimeSlice()))
        rounds, seconds_each = rounds + 1, seconds_each + (clock() - start) / len(playing)


def _enough(backends: Sequence[Cell], baseline: str, rounds: int, seconds: float) -> bool:
    base = next((cell for cell in backends if cell.backend == baseline), None)
    peers = [cell for cell in backends if cell is not base] if base else []
    if rounds < (FEWEST_PAIRED if peers else FEWEST_ALONE):
        return False
    if base and peers:
        estimates = [verdicts.speedup(base.slices, peer.slices) for peer in peers]
    else:
        estimates = [verdicts.estimate(verdicts.log_times(cell.slices)) for cell in backends]
    loose = [estimate for estimate in estimates if estimate.spread > TIGHT]
    undecided = bool(peers) and any(map(verdicts.undecided, loose))
    if rounds >= FEWEST_TO_TRUST and not loose:
        return True
    if rounds < FEWEST_TO_TRUST and undecided:
        return False
    # Even a clear winner's ratio is worth knowing to within the band.
    vague = bool(peers) and any(1 + estimate.spread > verdicts.BAND for estimate in loose)
    spent = max(seconds / BUDGET_SECONDS, rounds / BUDGET_ROUNDS)
    return spent >= (PATIENCE if undecided else CURIOSITY if vague else 1)
