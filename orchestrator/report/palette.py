"""One colour and one marker for each backend, the same in every chart and every report."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    """As matplotlib names it."""
    glyph: str
    """The same shape as text, for legends."""


Palette = dict[str, Look]

# Okabe and Ito's colours, then Paul Tol's muted ones: both sets suit colour-blind readers.
BUILT_IN = {
    "torch": Look("#0072b2", "s", "■"),
    "rust": Look("#d55e00", "o", "●"),
    "strided-kernel": Look("#009e73", "^", "▲"),
    "numpy": Look("#56b4e9", "v", "▼"),
    "triton": Look("#cc79a7", "D", "◆"),
    "torch-compile": Look("#e69f00", "<", "◀"),
}
SPARE = (
    Look("#332288", ">", "▶"),
    Look("#882255", "P", "✚"),
    Look("#999933", "X", "✖"),
    Look("#117733", "*", "★"),
    Look("#aa4499", "o", "●"),
    Look("#44aa99", "s", "■"),
    Look("#000000", "D", "◆"),
)


def palette(backends: Iterable[str]) -> Palette:
    """Other backends take the spare looks in turn, then those of absent built-ins."""
    names = list(dict.fromkeys(backends))
    spare = cycle([*SPARE, *(look for name, look in BUILT_IN.items() if name not in names)])
    return {name: BUILT_IN.get(name) or next(spare) for name in names}
