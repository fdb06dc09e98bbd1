"""What a reader must know before trusting the numbers: failures, flags and gaps."""

from dataclasses import dataclass

import polars as pl

from orchestrator.report.units import counted
from orchestrator.results import Run
from orchestrator.results.schema import FAILED, STATUSES

SYMPTOM = "^(.*?): "


@dataclass(frozen=True)
class Problem:
    """The cells of one backend that have one cause."""

    status: str
    backend: str
    cause: str
    cells: list[str]


@dataclass(frozen=True)
class Troubles:
    warnings: list[str]
    failed: list[Problem]
    flagged: list[Problem]
    flagged_cells: int
    """A cell may have several flags."""
    untimed: list[Problem]
    """Unchecked, unsupported or skipped."""


def problems(run: Run, cells: pl.DataFrame) -> Troubles:
    cells = cells.with_columns(label=pl.format("{} {} ({})", "case", "dtype", "panel"))
    explained = cells.with_columns(cause=pl.col("detail").fill_null("no cause was recorded"))
    # A flag's symptom has the cell's own figures in it, and what follows is shared.
    flagged = (
        cells.filter(pl.col("flags") != "")
        .with_columns(pl.col("flags").str.split("\n"))
        .explode("flags")
        .with_columns(
            status=pl.lit("flagged"),
            label=pl.concat_str(
                "label", pl.col("flags").str.extract(SYMPTOM), separator=": ", ignore_nulls=True
            ),
            cause=pl.col("flags").str.replace(SYMPTOM, ""),
        )
    )
    return Troubles(
        warnings=_warnings(run, cells),
        failed=_grouped(explained.filter(pl.col("status").is_in(FAILED))),
        flagged=_grouped(flagged),
        flagged_cells=cells.filter(pl.col("flags") != "").height,
        untimed=_grouped(explained.filter(~pl.col("status").is_in(["ok", *FAILED]))),
    )


def cell_count(found: list[Problem]) -> int:
    return sum(len(problem.cells) for problem in found)


def _grouped(cells: pl.DataFrame) -> list[Problem]:
    groups = cells.group_by("status", "backend", "cause", maintain_order=True).agg(cells="label")
    gravity = {status: rank for rank, status in enumerate(STATUSES)}
    return sorted(
        (Problem(**group) for group in groups.iter_rows(named=True)),
        key=lambda problem: (gravity.get(problem.status, 0), -len(problem.cells)),
    )


def _warnings(run: Run, cells: pl.DataFrame) -> list[str]:
    warnings = []
    if not run.complete:
        warnings.append("This run was cut short, so cells are missing. Finish it with --resume.")
    if unjudged := cells.filter(status="unchecked").height:
        warnings.append(f"{counted(unjudged, 'cell')} could not be judged, and got no time.")
    if unchecked := cells.filter(checked=False, status="ok").height:
        warnings.append(
            f"Unchecked: {counted(unchecked, 'cell')} from another harness's CSV. Nobody verified "
            "their results, and their speed-ups are ratios of unpaired medians, judged by IQR."
        )
    if len(run.parts) == 1 and (machines := cells["machine"].drop_nulls().n_unique()) > 1:
        warnings.append(
            f"The cases were spread over {machines} kinds of machine. Each speed-up comes from one "
            "machine, but times of different cases may not be comparable."
        )
    return warnings
