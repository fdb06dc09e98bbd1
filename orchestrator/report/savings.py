"""For cases with `calls`: where the program's time goes, and what each backend would save."""

from dataclasses import dataclass

import polars as pl

from orchestrator.report.cells import IS_PEER, panels

BEST = "the best for each case"


@dataclass(frozen=True)
class Cost:
    """All the calls of one case. Times are in milliseconds."""

    case: str
    dtype: str
    calls: int
    times: dict[str, float]
    """By backend, for those that have a time."""
    limit: float | None
    fastest: str
    """The baseline, unless another's verdict is `faster`: the least of noisy times is no saving."""

    def above_limit(self, ms: float) -> float:
        return 0.0 if self.limit is None else max(ms - self.limit, 0.0)


@dataclass(frozen=True)
class Total:
    """The program with one backend in every case that it has, and the baseline in the rest."""

    backend: str
    cases: int
    ms: float
    saved: float
    above_limit: float


@dataclass(frozen=True)
class Program:
    panel: str
    baseline: str
    costs: list[Cost]
    """Slowest first."""
    uncounted: list[str]
    """The cases for which the baseline has no time."""

    @property
    def ms(self) -> float:
        return sum(cost.times[self.baseline] for cost in self.costs)

    @property
    def totals(self) -> list[Total]:
        """The baseline's, then the others' from the slowest to the quickest."""
        names = dict.fromkeys(name for cost in self.costs for name in cost.times)
        found = [self._total(name, [name] * len(self.costs)) for name in names]
        found.sort(key=lambda total: (total.backend != self.baseline, total.saved))
        best = [cost.fastest for cost in self.costs]
        mixed = self._total(BEST, best)
        return found + [mixed] * all(mixed.ms < total.ms for total in found)

    def share(self, ms: float) -> float:
        return 100 * ms / self.ms

    def _total(self, name: str, backends: list[str]) -> Total:
        pairs = list(zip(self.costs, backends, strict=True))
        times = [cost.times.get(backend, cost.times[self.baseline]) for cost, backend in pairs]
        own = sum(backend in cost.times for cost, backend in pairs)
        above = sum(map(Cost.above_limit, self.costs, times))
        return Total(name, own, sum(times), self.ms - sum(times), above)


def programs(cells: pl.DataFrame) -> list[Program]:
    """One for each panel. Beside cases with `calls`, one without them counts once."""
    found = []
    for panel in panels(cells):
        if panel["calls"].is_null().all():
            continue
        # A case in several dtypes is one call of the program's, not several.
        repeated = pl.col("dtype").n_unique().over("case") > 1
        for dtype in panel.filter(repeated)["dtype"].unique(maintain_order=True).to_list() or [""]:
            title = " \N{MIDDLE DOT} ".join(filter(None, (panel["panel"][0], dtype)))
            found.append(_program(title, panel.filter(~repeated | (pl.col("dtype") == dtype))))
    return [program for program in found if program.costs]


def _program(title: str, cells: pl.DataFrame) -> Program:
    baseline = next(iter(cells["baseline"].drop_nulls()), "")
    costs, uncounted = [], []
    for case in cells.partition_by("case"):
        calls = next(iter(case["calls"].drop_nulls()), 1)
        # A peer's time that is too good to believe has no speed-up.
        timed = case.filter(~IS_PEER | (pl.col("speedup") > 0), pl.col("median_ms") > 0)
        times = {name: calls * ms for name, ms in timed.select("backend", "median_ms").rows()}
        limit = next((calls * ms for ms in timed["limit_ms"].drop_nulls()), None)
        if baseline in times:
            fastest = min(
                [baseline, *timed.filter(verdict="faster")["backend"]], key=times.__getitem__
            )
            costs.append(Cost(case["case"][0], case["dtype"][0], calls, times, limit, fastest))
        else:
            uncounted.append(case["case"][0])
    costs.sort(key=lambda cost: -cost.times[baseline])
    return Program(title, baseline, costs, uncounted)
