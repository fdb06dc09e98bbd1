"""Laying out the charts that have a row for each case: rows by name, two panels side by side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl
from markupsafe import Markup

from orchestrator.report.cells import CASE, panels

# A band holds the full suite's 70 or so rows whole. Further bands start folded, and beyond
# MOST_BANDS are not drawn: that many hold 5,000 cells twice over.
ROWS_PER_BAND = 90
MOST_BANDS = 24


@dataclass(frozen=True)
class Plot:
    title: str
    svg: Markup
    columns: tuple[str, ...] = ()
    wide_svg: Markup | None = None
    """For a panel that has a wide screen to itself."""


@dataclass(frozen=True)
class Band:
    title: str
    rows: list[tuple[str, str]]
    plots: list[Plot]
    folded: bool


@dataclass(frozen=True)
class Bands:
    bands: list[Band]
    backends: list[str]
    left_out: int
    """Cells that no band shows."""


Draw = Callable[[list[pl.DataFrame], int], list[Plot]]
"""From a band's panels, whose cells have a `row`, and its number of rows."""


def bands(cells: pl.DataFrame, draw: Draw) -> Bands | None:
    drawn: list[Band] = []
    left_out = cells.height
    for device in cells.sort("device", maintain_order=True).partition_by("device"):
        for position, (pair, rows, span) in enumerate(_pages(device)):
            if position and len(drawn) >= MOST_BANDS:
                break
            placed = [p.join(rows.with_row_index("row"), on=CASE) for p in pair]
            placed = [panel for panel in placed if panel.height]
            left_out -= sum(panel.height for panel in placed)
            title = " and ".join(panel["panel"][0] for panel in placed) + span
            drawn.append(Band(title, rows.rows(), draw(placed, rows.height), position > 0))
    backends = cells["backend"].unique(maintain_order=True).to_list()
    return Bands(drawn, backends, left_out) if drawn else None


def _pages(device: pl.DataFrame) -> Iterator[tuple[list[pl.DataFrame], pl.DataFrame, str]]:
    ordered = panels(device)
    if device["setting"].n_unique() == 1 and len(ordered) > 2:
        # A sweep opens on its two ends.
        ordered.insert(1, ordered.pop())
    for start in range(0, len(ordered), 2):
        pair = ordered[start : start + 2]
        rows = pl.concat(pair).select(CASE).unique(maintain_order=True)
        for first in range(0, rows.height, ROWS_PER_BAND):
            page = rows.slice(first, ROWS_PER_BAND)
            span = f": cases {first + 1} to {first + page.height} of {rows.height}"
            yield pair, page, span if page.height < rows.height else ""
