"""Figures of a fixed size in CSS pixels, turned into SVG that can stand inside the page.

Charts hold marks and numbers only. Users' names are HTML beside them, where they wrap and stay
text, and margins are set by hand: measuring text is most of what a matplotlib figure costs.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import matplotlib as mpl
import seaborn as sns
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK = "#1c2430"
MUTED = "#5b6675"
RULE = "#dde2e8"
POINTS_PER_INCH = 72

_serial = count()


@contextmanager
def theme() -> Iterator[None]:
    """Also shuts out the user's matplotlibrc, which may ask for TeX or a missing font."""
    ours: dict[Any, Any] = {
        **sns.axes_style("whitegrid"),
        **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
        "font.family": "DejaVu Sans",
        "font.size": 11,
        "grid.color": RULE,
        "text.color": INK,
        "text.parse_math": False,
        "xtick.labelcolor": MUTED,
        "ytick.labelcolor": MUTED,
        "xtick.major.size": 0,
        "ytick.major.size": 0,
        "svg.fonttype": "none",
        # A fixed title height spares each drawing a measurement of all its tick labels.
        "axes.titley": 1.0,
    }
    with style.context(["default", ours]):
        yield


def axes(
    width: int, height: int, *, left: int = 0, right: int = 0, top: int = 0, bottom: int = 0
) -> Axes:
    figure = Figure((width / POINTS_PER_INCH, height / POINTS_PER_INCH), dpi=POINTS_PER_INCH)
    box = (left / width, bottom / height, 1 - (left + right) / width, 1 - (top + bottom) / height)
    ax = figure.add_axes(box)
    # Axis titles are in the HTML. Pinned ones are not laid out around the tick labels.
    ax.xaxis.set_label_coords(0, 0)
    ax.yaxis.set_label_coords(0, 0)
    return ax


def inline(ax: Axes) -> Markup:
    figure = ax.figure
    assert isinstance(figure, Figure)
    ax.set(xlabel="", ylabel="")
    figure.patch.set_visible(False)
    ax.patch.set_visible(False)
    buffer = io.StringIO()
    # The salt keeps the ids of clip paths and markers apart from the other charts' on the page.
    with mpl.rc_context({"svg.hashsalt": str(next(_serial))}):
        figure.savefig(buffer, format="svg")
    body = buffer.getvalue().partition("</defs>")[2]
    for pattern, replacement in (
        (r'<g id="[^"]*"', "<g"),
        (r"font-family: [^;\"]*;? ?", ""),
        (r' transform="rotate\(-0 [^"]*"', ""),
        (r"(\d\.\d\d)\d+(?=[ \")])", r"\1"),
        (r"\s*\n\s*", " "),
    ):
        body = re.sub(pattern, replacement, body)
    width, height = figure.get_size_inches() * POINTS_PER_INCH
    return Markup(f'<svg role="img" viewBox="0 0 {width:.0f} {height:.0f}">{body}')
