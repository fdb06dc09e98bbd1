"""The gate's outcome, for the terminal, a pull request or the HTML page."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import polars as pl

from orchestrator.measuring.side_by_side import CellKey
from orchestrator.measuring.verdicts import Estimate
from orchestrator.report import write_report
from orchestrator.report.cells import labelled, place
from orchestrator.report.contrast import Contrast, Table
from orchestrator.report.markdown import markdown
from orchestrator.report.terminal import print_line, print_table
from orchestrator.report.units import counted, significant, time_change
from orchestrator.results import Run, RunError
from orchestrator.results.schema import CELL, RESULTS

PLACE = ("case", "dtype", "where", "backend")
# Rows of a table, chosen so that all the tables fit the 65,536 characters of a GitHub comment.
MOST_ROWS = {"slower": 100, "inconclusive": 10, "faster": 10}


class Change(NamedTuple):
    cell: CellKey
    old_ms: float
    new_ms: float
    speedup: Estimate
    """Of new over old."""


class Judgement(NamedTuple):
    change: Change
    verdict: str


@dataclass(frozen=True)
class Comparison:
    run: Run
    """What the page shows below the verdicts."""
    title: str
    threshold: float
    judgements: list[Judgement]
    broken: dict[CellKey, str]
    """The cells that were `ok` and no longer are, with what they are now."""
    notes: list[str]

    def __post_init__(self) -> None:
        if not self.judgements and not self.broken:
            problem = "nothing to compare. The two sides need a timed cell in common."
            raise RunError("\n".join([problem, *self.notes]))

    @property
    def regressions(self) -> list[Judgement]:
        return [each for each in self.judgements if each.verdict == "slower"]

    @property
    def failed(self) -> bool:
        return bool(self.regressions or self.broken)

    def print(self) -> None:
        print_line(f"\n{self.title}", "bold")
        for table in self._tables():
            print_table(table)
        print_line("")
        for note in self.notes:
            print_line(note, "yellow")
        print_line(self._summary(), "bold red" if self.failed else "bold green")

    def markdown(self) -> str:
        return markdown(self.title, self._summary(), self.notes, self._tables())

    def write_report(self, directory: str | Path) -> Path:
        if Path(directory, "run.json").exists() and Path(directory) != self.run.directory:
            raise RunError(f"{directory} holds a run and its report. Choose another --output.")
        schema = {c: RESULTS[c] for c in (*CELL, "speedup", "speedup_low", "speedup_high")}
        rows = [(*change.cell, *change.speedup) for change, _ in self.judgements]
        points = labelled(Run(pl.DataFrame(rows, schema, orient="row"), pl.DataFrame(), {}))
        caption = (
            "New speed over old, so left is a loss. A bar is an interval; a figure, the worst."
        )
        contrast = Contrast(
            self.title, self._summary(), self.notes, self._tables(), points, caption, self.failed
        )
        return write_report(self.run, directory, contrast)

    def _summary(self) -> str:
        broken = f"{counted(len(self.broken), 'cell')} no longer ok; " if self.broken else ""
        count = len(self.regressions)
        unsure = sum(each.verdict == "inconclusive" for each in self.judgements)
        return (
            f"{'Failed' if self.failed else 'Passed'}: {broken}"
            f"{counted(count, 'regression') if count else 'no regression'} "
            f"beyond {100 * self.threshold:g}% in {counted(len(self.judgements), 'cell')}"
            f"{f', of which {unsure} inconclusive' if unsure else ''}."
        )

    def _tables(self) -> list[Table]:
        broken: list[tuple[str, ...]] = [
            (*named(cell), now[:200]) for cell, now in self.broken.items()
        ]
        tables = [_capped("No longer ok", (*PLACE, "now"), broken, MOST_ROWS["slower"])]
        for verdict, most in MOST_ROWS.items():
            changes = [each.change for each in self.judgements if each.verdict == verdict]
            if verdict == "inconclusive":
                changes = [
                    each for each in changes if each.speedup.value * (1 + self.threshold) < 1
                ]
            changes.sort(key=lambda each: each.speedup.value, reverse=verdict == "faster")
            header = (*PLACE, "old ms", "new ms", "time", "interval")
            tables.append(_capped(verdict.capitalize(), header, list(map(_row, changes)), most))
        groups = defaultdict(list)
        for each in self.judgements:
            groups[named(each.change.cell)[2:]].append(each)
        rows = [(*names, *_overall(group)) for names, group in groups.items()]
        tables.append(Table("Overall", (*PLACE[2:], "time", "verdicts"), rows))
        return [table for table in tables if table.rows]


def named(cell: CellKey) -> tuple[str, str, str, str]:
    return cell.benchmark, cell.dtype, place(cell.device, cell.threads), cell.backend


def _row(change: Change) -> tuple[str, ...]:
    value, low, high = map(time_change, change.speedup)
    times = map(significant, (change.old_ms, change.new_ms))
    return *named(change.cell), *times, value, f"{high} to {low}"


def _overall(group: list[Judgement]) -> tuple[str, str]:
    counts = Counter(each.verdict for each in group).most_common()
    mean = geometric_mean(each.change.speedup.value for each in group)
    return time_change(mean), ", ".join(f"{verdict} {count}" for verdict, count in counts)


def _capped(title: str, header: tuple[str, ...], rows: list[tuple[str, ...]], most: int) -> Table:
    rest = [(f"and {len(rows) - most} more", *[""] * (len(header) - 1))] if rows[most:] else []
    return Table(title, header, rows[:most] + rest)
