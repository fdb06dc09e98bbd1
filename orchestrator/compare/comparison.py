"""The outcome of comparing two runs, for the terminal, a pull request or the HTML page."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import polars as pl

from orchestrator.compare import differences
from orchestrator.compare.judging import Judgement, Verdict, judge
from orchestrator.compare.pairing import Z_95, CellKey, changes, rows_by_cell
from orchestrator.report import write_report
from orchestrator.report.cells import labelled, place
from orchestrator.report.contrast import Contrast, Table
from orchestrator.report.terminal import print_line, print_table
from orchestrator.report.units import counted, ratio
from orchestrator.results import Run, RunError, merge
from orchestrator.results.schema import CELL, RESULTS

# Rows of a table, chosen so that all the tables fit the 65,536 characters of a GitHub comment.
MOST_FAILURES = 100
MOST_OTHERS = 10
MOST_CAUSE_CHARACTERS = 200
PLACE = ("case", "dtype", "where", "backend")


@dataclass(frozen=True)
class Comparison:
    old: Run
    new: Run
    threshold: float
    judgements: list[Judgement]
    broken: dict[CellKey, str]
    """The cells that were `ok` and no longer are, with what they are now."""
    notes: list[str]

    @property
    def regressions(self) -> list[Judgement]:
        return [each for each in self.judgements if each.verdict == "regression"]

    @property
    def failed(self) -> bool:
        return bool(self.regressions or self.broken)

    def print(self) -> None:
        for table in self._tables():
            print_table(table)
        print_line("")
        for note in self.notes:
            print_line(note, "yellow")
        print_line(self._summary(), "bold red" if self.failed else "bold green")

    def markdown(self) -> str:
        blocks = [f"**{_escaped(self._summary())}**"]
        blocks += [f"> {_escaped(note)}" for note in self.notes]
        for table in self._tables():
            lines = (table.header, ("---",) * len(table.header), *table.rows)
            blocks.append(f"#### {table.title}")
            blocks.append("\n".join(f"| {' | '.join(map(_escaped, line))} |" for line in lines))
        return "\n\n".join(blocks) + "\n"

    def write_report(self, directory: str | Path) -> Path:
        if Path(directory, "run.json").exists():
            raise RunError(f"{directory} holds a run and its report. Choose another --output.")
        contrast = Contrast(
            title="Old against new",
            summary=self._summary(),
            notes=self.notes,
            tables=self._tables(),
            points=self._points(),
            caption="Each backend's speed over its baseline's: new over old, so left is a loss. "
            "A bar is a 95% interval, noise between runs included; the gate asks for more.",
            failed=self.failed,
        )
        return write_report(merge([self.old, self.new], ["old", "new"]), directory, contrast)

    def _summary(self) -> str:
        found = [f"{counted(len(self.broken), 'cell')} no longer ok"] if self.broken else []
        count = (
            counted(len(self.regressions), "regression") if self.regressions else "no regression"
        )
        found.append(
            f"{count} beyond {100 * self.threshold:g}% in {counted(len(self.judgements), 'cell')}"
        )
        return f"{'Failed' if self.failed else 'Passed'}: {'; '.join(found)}."

    def _tables(self) -> list[Table]:
        by_size = sorted(self.judgements, key=lambda each: -abs(each.change.slowdown))

        def moved(title: str, verdict: Verdict, most: int) -> Table:
            header = (*PLACE, "old speed-up", "new", "time", "evidence")
            rows = [_row(each) for each in by_size if each.verdict == verdict]
            return _capped(Table(title, header, rows), most)

        broken = [(*_place(cell), now) for cell, now in self.broken.items()]
        tables = [
            _capped(Table("No longer ok", (*PLACE, "now"), broken), MOST_FAILURES),
            _overview(self.judgements),
            moved("Regressions", "regression", MOST_FAILURES),
            moved("Improvements", "improvement", MOST_OTHERS),
            moved("Inconclusive", "inconclusive", MOST_OTHERS),
        ]
        return [table for table in tables if table.rows]

    def _points(self) -> pl.DataFrame:
        rows = [
            (*j.change.cell, *(math.exp(z * j.error - j.change.slowdown) for z in (0, -Z_95, Z_95)))
            for j in self.judgements
        ]
        schema = {c: RESULTS[c] for c in (*CELL, "speedup", "speedup_low", "speedup_high")}
        return labelled(Run(pl.DataFrame(rows, schema, orient="row"), pl.DataFrame(), {}))


def compare(old: Run, new: Run, threshold: float = 0.05) -> Comparison:
    if not 0 <= threshold < math.inf:
        raise RunError(f"the threshold is {threshold}. Give a fraction, such as 0.05 for 5%.")
    before, after = rows_by_cell(old, "old"), rows_by_cell(new, "new")
    broken = {}
    for cell in (cell for cell, row in before.items() if row["status"] == "ok"):
        if (row := after.get(cell)) and row["status"] != "ok":
            now = ": ".join(filter(None, (row["status"], row["detail"])))
            broken[cell] = now[:MOST_CAUSE_CHARACTERS]
        elif row is None and not new.complete:
            broken[cell] = "missing: the run was cut short"
    found = changes(before, after)
    notes = [
        *differences.in_setup(old, new),
        *differences.in_cells(before, after),
        *differences.in_references(before, after, found, threshold),
    ]
    if not found and not broken:
        advice = "The runs have no timed cell in common. Run the same config for both."
        raise RunError("\n".join([f"nothing to compare. {advice}", *notes]))
    return Comparison(old, new, threshold, judge(found, threshold), broken, notes)


def _place(cell: CellKey) -> tuple[str, str, str, str]:
    return cell.benchmark, cell.dtype, place(cell.device, cell.threads), cell.backend


def _time(slowdown: float) -> str:
    return f"{math.expm1(slowdown):+.1%}"


def _row(judgement: Judgement) -> tuple[str, ...]:
    change = judgement.change
    speeds = ratio(change.before), ratio(change.after)
    return *_place(change.cell), *speeds, _time(change.slowdown), judgement.why


def _overview(judgements: list[Judgement]) -> Table:
    groups = defaultdict(list)
    for each in judgements:
        groups[*_place(each.change.cell)[2:], each.change.reference].append(each)
    rows = []
    for names, group in groups.items():
        verdicts = Counter(each.verdict for each in group)
        rows.append(
            (
                *names,
                _time(fmean(each.change.slowdown for each in group)),
                f"{math.expm1(median(each.margin for each in group)):+.0%}",
                ", ".join(f"{verdict} {count}" for verdict, count in verdicts.most_common()),
            )
        )
    header = ("where", "backend", "against", "time", "a lone cell needs", "verdicts")
    return Table("Overall", header, rows)


def _capped(table: Table, most: int) -> Table:
    if len(table.rows) <= most:
        return table
    rest = (f"and {len(table.rows) - most} more", *[""] * (len(table.header) - 1))
    return Table(table.title, table.header, [*table.rows[:most], rest])


def _escaped(text: str) -> str:
    """Markdown that shows `text` on one line. An underscore within a word needs no escape."""
    special = r"[\\`*\[\]<>|~$&@#]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", re.sub(r"[\s\x00-\x1f]+", " ", text))
