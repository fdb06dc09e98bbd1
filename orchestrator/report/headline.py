"""Who wins, by how much, and how surely."""

from collections import Counter
from dataclasses import dataclass
from statistics import geometric_mean, median

import polars as pl

from orchestrator.report.cells import IS_PEER, panels


@dataclass(frozen=True)
class Extreme:
    speedup: float
    case: str


@dataclass(frozen=True)
class Standing:
    """One backend in one panel."""

    backend: str
    is_baseline: bool
    timed: int
    shared: int
    """The cells that it and the baseline both have a time for. The rest is over those."""
    speedup: float | None
    interval: tuple[float, float] | None
    verdicts: Counter[str]
    best: Extreme | None
    worst: Extreme | None
    pct_of_limit: float | None


@dataclass(frozen=True)
class Winner:
    backend: str
    over: str
    speedup: float
    verdicts: Counter[str]
    pct_of_limit: float | None


@dataclass(frozen=True)
class Headline:
    panel: str
    baseline: str | None
    checked: bool
    standings: list[Standing]
    """Fastest first."""

    @property
    def winner(self) -> Winner | None:
        """The baseline against its fastest peer, of those with half the widest one's cells."""
        peers = [s for s in self.standings if s.shared and not s.is_baseline]
        baseline = next((s for s in self.standings if s.is_baseline), None)
        if not peers or baseline is None:
            return None
        widest = max(s.shared for s in peers)
        peer = next(s for s in peers if 2 * s.shared >= widest)
        speedup, verdicts = peer.speedup or 1, peer.verdicts
        if speedup >= 1:
            return Winner(peer.backend, baseline.backend, speedup, verdicts, peer.pct_of_limit)
        turned = Counter({**verdicts, "faster": verdicts["slower"], "slower": verdicts["faster"]})
        return Winner(baseline.backend, peer.backend, 1 / speedup, turned, baseline.pct_of_limit)


def headlines(cells: pl.DataFrame) -> list[Headline]:
    found = []
    for panel in panels(cells.filter(status="ok")):
        # A case that the baseline cannot take has another, and so is no part of these figures.
        baseline = next(
            (name for name, _ in Counter(panel["baseline"].drop_nulls()).most_common()), None
        )
        alike = panel.filter(pl.col("baseline").is_null() | pl.col("baseline").eq_missing(baseline))
        standings = [_standing(own) for own in alike.partition_by("backend")]
        standings.sort(key=lambda standing: -(standing.speedup or 0))
        found.append(Headline(panel["panel"][0], baseline, panel["checked"].all(), standings))
    return found


def _standing(own: pl.DataFrame) -> Standing:
    is_baseline = own.filter(IS_PEER).is_empty()
    shared = own.filter(pl.col("speedup") > 0).sort("speedup")
    ranked = [
        Extreme(speedup, f"{case} {dtype}")
        for speedup, case, dtype in shared.select("speedup", "case", "dtype").iter_rows()
    ]
    shares = own["pct_of_limit"].drop_nulls().to_list()
    contested = bool(ranked) and not is_baseline
    return Standing(
        backend=own["backend"][0],
        is_baseline=is_baseline,
        timed=own.height,
        shared=shared.height,
        speedup=geometric_mean(shared["speedup"]) if ranked else None,
        interval=_interval(shared) if contested else None,
        verdicts=Counter(shared["verdict"].drop_nulls()),
        best=ranked[-1] if contested else None,
        worst=ranked[0] if contested else None,
        pct_of_limit=median(shares) if shares else None,
    )


def _interval(shared: pl.DataFrame) -> tuple[float, float] | None:
    """The means of the cells' own bounds: their errors share a process, so need not cancel."""
    bounded = shared.filter(pl.col("speedup_low") > 0, pl.col("speedup_high").is_finite())
    if bounded.height < shared.height:
        return None
    return geometric_mean(bounded["speedup_low"]), geometric_mean(bounded["speedup_high"])
