"""Numbers as people read them. An absent value is a dash."""

import math

ABSENT = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"


def significant(value: float) -> str:
    """Three significant digits, never in scientific notation."""
    rounded = float(f"{value:.3g}")
    decimals = 2 - math.floor(math.log10(abs(rounded))) if rounded else 0
    return f"{rounded:.{max(decimals, 0)}f}"


def ratio(value: float | None) -> str:
    return ABSENT if value is None else significant(value) + TIMES


def time_change(speedup: float) -> str:
    return f"{1 / speedup - 1:+.1%}"


def percent(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.0f}%"


def duration(ms: float | None) -> str:
    if not ms:
        return ABSENT if ms is None else "0"
    scale, unit = (1e-3, "s") if abs(ms) >= 999.5 else (1, "ms") if abs(ms) >= 0.1 else (1e3, "us")
    return f"{significant(ms * scale)} {unit}"


def size(count: float | None) -> str:
    if count is None:
        return ABSENT
    units = ("B", "KiB", "MiB", "GiB", "TiB")
    power = min(int(math.log2(max(count, 1))) // 10, len(units) - 1)
    return f"{round(count / 1024**power, 1):g} {units[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
