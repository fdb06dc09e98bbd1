"""Small line charts: speed against threads, and bandwidth against size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import seaborn as sns
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from orchestrator.report import svg
from orchestrator.report.cells import CASE
from orchestrator.report.palette import Look, Palette
from orchestrator.report.units import TIMES, counted, size

# Enough for each case of the full suite; more would be slow to draw, and nobody would scan them.
MOST_SCALING_CHARTS = 96
MOST_SIZE_CHARTS = 48
# Fewer or closer sizes than this are variants of one case, and make no curve.
SWEEP_POINTS = 3
SWEEP_RATIO = 8

# The limit is drawn as one more series. No backend can have this name.
LIMIT = ""
LIMIT_LOOK = Look("#c3cbd4", "", "")


@dataclass(frozen=True)
class Chart:
    title: str
    subtitle: str
    svg: Markup
    efficiency: dict[str, float] = field(default_factory=dict)
    """Each series' parallel efficiency in percent, at the most threads that it ran on."""


@dataclass(frozen=True)
class Charts:
    charts: list[Chart]
    backends: list[str]
    left_out: int


def scaling_charts(cells: pl.DataFrame, looks: Palette) -> Charts | None:
    """For each setting the geometric mean of its cases, and then each case."""
    curves = _scaling_curves(cells)
    if curves.is_empty():
        return None
    overall = (
        curves.group_by("setting", "backend", "threads", maintain_order=True)
        .agg(pl.col("y").log().mean().exp(), pl.col("fewest").first(), cases=pl.len())
        .partition_by("setting")
    )
    cases = curves.partition_by("setting", *CASE)
    titled = [(c, "All cases", f"mean of {counted(max(c['cases']), 'case')}") for c in overall]
    titled += [(c, c["case"][0], c["dtype"][0]) for c in cases[:MOST_SCALING_CHARTS]]

    ax = svg.axes(280, 170, left=38, right=12, top=8, bottom=20)
    lines = _lines(ax, curves, looks)
    counts = curves["threads"].unique().sort().to_list()
    (ideal,) = ax.plot([], [], color=svg.INK, linewidth=1, linestyle=":", zorder=3)
    _scaling_axes(ax, counts, curves["y"])
    charts = []
    for curve, title, subtitle in titled:
        _show(lines, curve, "threads")
        ideal.set_data(counts, [count / curve["fewest"][0] for count in counts])
        last = curve.filter(pl.col("threads") == pl.col("threads").max().over("backend"))
        efficiency = last.select(
            "backend", 100 * pl.col("y") * pl.col("fewest") / pl.col("threads")
        )
        subtitle = ", ".join(filter(None, (subtitle, curve["setting"][0])))
        charts.append(Chart(title, subtitle, svg.inline(ax), dict(efficiency.iter_rows())))
    return Charts(charts, [name for name in lines if name], len(cases[MOST_SCALING_CHARTS:]))


def size_charts(cells: pl.DataFrame, looks: Palette, machines: dict[str, Any]) -> Charts | None:
    group = ("family", "op", "dtype", "panel", "machine")
    footprint = pl.col("bytes")
    points = cells.filter(pl.col("family").is_not_null(), footprint > 0, pl.col("median_ms") > 0)
    points = points.filter(
        footprint.n_unique().over(group) >= SWEEP_POINTS,
        (footprint.max() / footprint.min()).over(group) >= SWEEP_RATIO,
    )
    if points.is_empty():
        return None
    curves = (
        _with_limit(points, (*group, "device", "bytes"))
        .with_columns(y=footprint / pl.col("ms") / 1e6, x=footprint.log(2))
        .sort("x", maintain_order=True)
    )
    by_group = curves.partition_by(group, as_dict=True)
    ax = svg.axes(380, 230, left=44, right=26, top=18, bottom=20)
    lines = _lines(ax, curves, looks)
    charts = []
    for key in points.select(group).unique(maintain_order=True).rows()[:MOST_SIZE_CHARTS]:
        family, op, dtype, panel, machine = key
        curve = by_group[key]
        _show(lines, curve, "x")
        _size_axes(ax, curve)
        marks = list(_mark_caches(ax, machines.get(machine, {}), curve["device"][0]))
        title = family if op in family else f"{family} ({op})"
        charts.append(Chart(title, f"{dtype}, {panel}", svg.inline(ax)))
        for mark in marks:
            mark.remove()
    return Charts(charts, [name for name in lines if name], len(by_group) - len(charts))


def _with_limit(cells: pl.DataFrame, keys: tuple[str, ...]) -> pl.DataFrame:
    """One `ms` for each series and value of `keys`."""
    own = cells.group_by(*keys, "backend", maintain_order=True).agg(ms=pl.median("median_ms"))
    limit = cells.group_by(keys, maintain_order=True).agg(
        backend=pl.lit(LIMIT), ms=pl.median("limit_ms")
    )
    return pl.concat([own, limit]).filter(pl.col("ms") > 0)


def _scaling_curves(cells: pl.DataFrame) -> pl.DataFrame:
    """`y` is a series' speed over its own at the case's fewest threads."""
    case, threads = ("setting", *CASE), pl.col("threads")
    timed = cells.filter(threads > 0, pl.col("median_ms") > 0, device="cpu")
    return (
        _with_limit(timed, (*case, "threads"))
        .sort("threads", maintain_order=True)
        .with_columns(
            fewest=threads.min().over(case),
            y=(pl.first("ms") / pl.col("ms")).over(*case, "backend"),
        )
        .filter(
            pl.len().over(*case, "backend") > 1,
            threads.min().over(*case, "backend") == pl.col("fewest"),
        )
    )


def _lines(ax: Axes, curves: pl.DataFrame, looks: Palette) -> dict[str, Line2D]:
    """A line for each series. Every chart of a section refills these: new axes cost far more."""
    present = set(curves["backend"])
    series = {name: look for name, look in {LIMIT: LIMIT_LOOK, **looks}.items() if name in present}
    for name, look in series.items():
        sns.lineplot(
            x=[1],
            y=[1],
            estimator=None,
            color=look.colour,
            marker=look.marker,
            # Broad and pale, so that it still shows behind a backend that reaches it.
            linewidth=6 if name == LIMIT else 1.6,
            markersize=7,
            ax=ax,
        )
    return dict(zip(series, ax.lines, strict=True))


def _show(lines: dict[str, Line2D], curve: pl.DataFrame, x: str) -> None:
    points = curve.select("backend", x, "y").rows_by_key("backend")
    for name, line in lines.items():
        own = sorted(points.get(name, ()))
        line.set_data([point[0] for point in own], [point[1] for point in own])


def _scaling_axes(ax: Axes, counts: list[int], speeds: pl.Series) -> None:
    """Logarithmic both ways and shared by all the charts, so that slopes can be compared."""
    # A few wild curves must not flatten the rest: they leave their charts, and keep their figures.
    low = max(speeds.quantile(0.02, "lower") or 0, 0.25)
    high = max(speeds.quantile(0.99, "higher") or 0, counts[-1] / counts[0])
    ax.set(xscale="log", yscale="log", ylim=(low / 1.12, high * 1.12))
    ax.set_xlim(counts[0] / 1.05, counts[-1] * 1.05)
    ax.minorticks_off()
    if len(counts) > 8:
        counts = [count for count in counts if count.bit_count() == 1] or counts[:1]
    ax.set_xticks(counts, map(str, counts))
    doublings = [2.0**power for power in range(-12, 13) if low / 1.12 <= 2**power <= high * 1.12]
    ticks = doublings[:: 1 + len(doublings) // 7] + ([1.5] if high < 3 else [])
    ax.set_yticks(ticks, [f"{tick:.3g}{TIMES}" for tick in ticks])


def _size_axes(ax: Axes, curve: pl.DataFrame) -> None:
    """x is the binary logarithm of the bytes."""
    low, high = min(curve["x"]) - 0.4, max(curve["x"]) + 0.4
    step = 1 + int(high - low) // 6
    ticks = [power for power in range(0, 64, step) if low <= power <= high]
    ax.set_xticks(ticks, [size(2**power) for power in ticks])
    ax.set(xlim=(low, high), ylim=(0, max(curve["y"]) * 1.08))
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter("{x:,g}")
    ax.xaxis.grid(False)


def _mark_caches(ax: Axes, machine: dict[str, Any], device: str) -> Iterator[Any]:
    caches = {"L2": machine.get("gpu_l2")} if device == "cuda" else machine.get("caches", {})
    low, high = ax.get_xlim()
    for name, capacity in caches.items():
        if capacity and low < (x := math.log2(capacity)) < high:
            yield ax.axvline(x, color=svg.MUTED, linewidth=0.8, zorder=1)
            yield ax.text(x, 1.025, name, ha="center", transform=ax.get_xaxis_transform())
