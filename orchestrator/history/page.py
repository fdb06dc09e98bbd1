"""The page of a history: a chart of each cell by commit."""

from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from orchestrator.compare.comparison import named
from orchestrator.history.findings import History, Step
from orchestrator.report import svg
from orchestrator.report.page import templates
from orchestrator.report.palette import Look, palette
from orchestrator.report.sweep_charts import MOST_SCALING_CHARTS

STEP_COLOURS = {"slower": "#b42318", "no longer ok": "#b42318", "faster": "#009e73"}


def render(history: History) -> str:
    cells = list(dict.fromkeys([*(step.cell for step in history.steps), *history.times]))
    looks = palette(cell.backend for cell in cells)
    charts = []
    with svg.theme():
        for cell in cells[:MOST_SCALING_CHARTS]:
            steps = [step for step in history.steps if step.cell == cell]
            if times := history.times.get(cell):
                drawn = _chart(history, times, steps, looks[cell.backend])
                charts.append((named(cell), drawn, steps))
    page = templates().get_template("history.html")
    return page.render(
        history=history, charts=charts, looks=looks, rest=cells[MOST_SCALING_CHARTS:]
    )


def _chart(history: History, times: dict[int, float], steps: list[Step], look: Look) -> Markup:
    ax = svg.axes(380, 170, left=54, right=12, top=8, bottom=20)
    positions = sorted(times)
    # Level until the next measured commit, where the change is known to have happened.
    line = [times[at] for at in positions]
    ax.plot(positions, line, color=look.colour, marker=look.marker, drawstyle="steps-post")
    for step in steps:
        ax.axvspan(step.since, step.at, color=STEP_COLOURS[step.verdict], alpha=0.15, linewidth=0)
    low, high = min(line) / 1.12, max(line) * 1.12
    ax.plot(
        list(history.unbuilt), [low] * len(history.unbuilt), "x", color=svg.MUTED, clip_on=False
    )
    last = len(history.commits) - 1
    ax.set(xlim=(-0.03 * last, 1.03 * last), ylim=(low, high))
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter("{x:g}")
    return svg.inline(ax)
