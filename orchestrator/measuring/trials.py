"""Takes interpreted cells through the shrunk trials of a case, and gives each one outcome."""

from collections.abc import Iterator, Sequence
from copy import copy

from orchestrator.measuring.cell import Cell
from orchestrator.measuring.shrinking import UNSHRINKABLE, shrink
from runners.worker.arena import operands
from runners.worker.case import Case


def trials(case: Case, cells: Sequence[Cell]) -> Iterator[tuple[Case, list[Cell]]]:
    """Each trial, with stand-ins for the cells that are still ok, for the caller to check.

    The first failure ends a cell. A backend or a region's function may refuse a trial's sizes,
    which ends the cell only if it refuses them all.
    """
    if not cells:
        return
    smaller = shrink(case)
    refusals: dict[int, list[Cell]] = {id(cell): [] for cell in cells}
    for trial in smaller:
        if not (pairs := [(cell, copy(cell)) for cell in cells if cell.ok]):
            return
        for _, stand_in in pairs:
            stand_in.detail = "interpreted" if trial is case else f"interpreted, {_shapes(trial)}"
        yield trial, [stand_in for _, stand_in in pairs]
        for cell, stand_in in pairs:
            if stand_in.status in ("unsupported", "unchecked") or UNSHRINKABLE in str(
                stand_in.detail
            ):
                refusals[id(cell)].append(stand_in)
            elif not stand_in.ok:
                cell.fail(stand_in.status, str(stand_in.detail))
            else:
                cell.judged = True
    for cell in cells:
        refused = refusals[id(cell)]
        if not smaller:
            cell.fail("skipped", UNSHRINKABLE)
        elif len(refused) == len(smaller):
            cell.fail(refused[0].status, str(refused[0].detail))
        elif cell.ok:
            cell.detail = "interpreted" if smaller[0] is case else "interpreted, shrunk"
            if refused:
                reason = str(refused[0].detail).removeprefix(f"{UNSHRINKABLE}; ")
                cell.detail += f"; {len(refused)} of {len(smaller)} trials showed nothing: {reason}"


def _shapes(trial: Case) -> str:
    return "shrunk to " + ", ".join(f"{n} {list(o.layout.shape)}" for n, o in operands(trial))
