"""The two charts with a row for each case: speed-ups, and the share of the limit."""

import numpy as np
import polars as pl
import seaborn as sns
from markupsafe import Markup
from matplotlib.ticker import LogLocator, MaxNLocator

from orchestrator.report import svg
from orchestrator.report.bands import Bands, Plot, bands
from orchestrator.report.cells import IS_PEER
from orchestrator.report.palette import Palette
from orchestrator.report.units import TIMES, percent, ratio
from orchestrator.results.schema import FAILED

# A panel fits a phone's width. A row has room for a line of small text above its marks.
PANEL_WIDTH = 380
ROW_HEIGHT = 30
# How much of a row's height the backends' marks are spread over, so that equal ones both show.
DODGE = 0.26
# Slower cells are drawn here, so that one hopeless peer does not squeeze the rest of the axis.
LEFTMOST = 0.1


def speedup_chart(cells: pl.DataFrame, looks: Palette) -> Bands | None:
    return ratio_chart(cells.filter(IS_PEER), looks)


def ratio_chart(cells: pl.DataFrame, looks: Palette, worst: bool = False) -> Bands | None:
    """Each row is labelled with its best ratio, or its `worst`."""
    speedup = pl.col("speedup")
    shown = (speedup.min() if worst else speedup.max()).over("panel", "case", "dtype")

    def draw(panels: list[pl.DataFrame], rows: int) -> list[Plot]:
        span = _span(pl.concat(panels))
        return [
            Plot(
                panel["panel"][0],
                _dots(panel, rows, span, looks, PANEL_WIDTH),
                wide_svg=_dots(panel, rows, span, looks, 2 * PANEL_WIDTH)
                if len(panels) == 1
                else None,
            )
            for panel in panels
        ]

    return bands(cells.filter(speedup > 0).with_columns(shown=shown), draw)


def limit_chart(cells: pl.DataFrame) -> Bands | None:
    measured = pl.col("pct_of_limit").is_not_null()
    shown = cells.filter(
        measured | pl.col("status").is_in(FAILED), measured.any().over("panel", "case", "dtype")
    )

    def draw(panels: list[pl.DataFrame], rows: int) -> list[Plot]:
        present = set(pl.concat(panels)["backend"])
        columns = tuple(b for b in cells["backend"].unique(maintain_order=True) if b in present)
        return [Plot(panel["panel"][0], _heat(panel, rows, columns), columns) for panel in panels]

    return bands(shown, draw)


def _span(cells: pl.DataFrame) -> tuple[float, float]:
    """Holds every point and 1, and the intervals to within a factor of two beyond them."""
    values = np.append(cells["speedup"].clip(LEFTMOST).to_numpy(), [1 / 1.1, 1.1])
    bounds = np.append(cells.select("speedup_low", "speedup_high").to_numpy(), values)
    low = max(np.nanmin(bounds), values.min() / 2, LEFTMOST)
    high = min(np.nanmax(bounds), values.max() * 2)
    # The right margin holds the leader's figure.
    return low / (high / low) ** 0.06, high * (high / low) ** 0.14


def _ticks(low: float, high: float) -> list[float]:
    if high / low < 6:
        ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    else:
        steps = (1, 2, 5) if high / low < 500 else (1, 3) if high / low < 5000 else (1,)
        ticks = LogLocator(subs=steps, numticks=9).tick_values(low, high)
    margin = (high / low) ** 0.04
    return [round(tick, 6) for tick in ticks if low * margin < tick < high / margin]


def _dots(
    panel: pl.DataFrame, rows: int, span: tuple[float, float], looks: Palette, width: int
) -> Markup:
    present = [backend for backend in looks if backend in panel["backend"]]
    step = DODGE / max(len(present) - 1, 1)
    offsets = {name: (i - (len(present) - 1) / 2) * step for i, name in enumerate(present)}
    panel = panel.with_columns(
        x=pl.col("speedup").clip(LEFTMOST),
        y=pl.col("row") + pl.col("backend").replace_strict(offsets, return_dtype=pl.Float64),
    )
    ax = svg.axes(width, (rows + 2) * ROW_HEIGHT, top=ROW_HEIGHT, bottom=ROW_HEIGHT)
    ax.set(xlim=span, ylim=(rows - 0.5, -0.5), yticks=[])
    sns.scatterplot(
        panel.select("x", "y", "backend").to_dict(as_series=False),
        x="x",
        y="y",
        hue="backend",
        style="backend",
        palette={name: looks[name].colour for name in present},
        markers={name: looks[name].marker for name in present},
        s=68,
        linewidth=0.5,
        legend=False,
        zorder=3,
        ax=ax,
    )
    bounded = panel.drop_nulls(["speedup_low", "speedup_high"])
    ax.hlines(
        bounded["y"].to_numpy(),
        bounded["speedup_low"].to_numpy().clip(LEFTMOST, span[1]),
        bounded["speedup_high"].to_numpy().clip(LEFTMOST, span[1]),
        colors=[looks[name].colour for name in bounded["backend"]],
        linewidth=2,
    )
    leaders = panel.group_by("row").agg(
        pl.first("shown"), edge=pl.max_horizontal("speedup", "speedup_high").max()
    )
    gap = (span[1] / span[0]) ** (7 / width)
    for row, speedup, edge in leaders.sort("row").iter_rows():
        x = min(max(edge, 1) * gap, span[1] / gap**5)
        ax.text(x, row + 0.13, ratio(speedup), size=10, color=svg.MUTED)
    ax.axvline(1, color=svg.INK, linewidth=1)
    ax.set_xscale("log")
    ax.minorticks_off()
    ticks = _ticks(*span)
    at_most = {LEFTMOST: "≤"} if (panel["speedup"] < LEFTMOST).any() else {}
    ax.set_xticks(ticks, [f"{at_most.get(tick, '')}{tick:g}{TIMES}" for tick in ticks])
    ax.tick_params(labeltop=True, pad=7)
    return svg.inline(ax)


def _heat(panel: pl.DataFrame, rows: int, columns: tuple[str, ...]) -> Markup:
    shares = np.full((rows, len(columns)), np.nan)
    ax = svg.axes(PANEL_WIDTH, rows * ROW_HEIGHT)
    for row, backend, status, share in panel.select(
        "row", "backend", "status", "pct_of_limit"
    ).iter_rows():
        column = columns.index(backend)
        if share is None:
            text, colour = status, "#b42318"
        else:
            shares[row, column] = share
            # Above 70 the colour map is dark enough for white to be the more legible.
            text, colour = percent(share), "white" if share > 70 else svg.INK
        ax.text(column + 0.5, row + 0.64, text, ha="center", color=colour)
    sns.heatmap(
        shares,
        vmin=0,
        vmax=100,
        cmap=sns.light_palette("#1d5a86", as_cmap=True),
        linewidths=1.5,
        cbar=False,
        xticklabels=False,
        yticklabels=False,
        ax=ax,
    )
    return svg.inline(ax)
