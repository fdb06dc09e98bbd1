"""The summary at the end of a run. Everything is printed as plain text, never as markup."""

import re
import sys
from collections import defaultdict

from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from orchestrator.report.cells import labelled
from orchestrator.report.contrast import Table
from orchestrator.report.headline import Headline, Standing, headlines
from orchestrator.report.problems import Problem, cell_count, problems
from orchestrator.report.savings import Program, programs
from orchestrator.report.units import ABSENT, counted, duration, percent, ratio
from orchestrator.results import Run

# Causes of failure and cases listed, so that the summary fits a screen. The report has the rest.
MOST_CAUSES = 8
MOST_COSTS = 8
VERDICTS = ("faster", "same", "slower", "inconclusive")


def print_summary(run: Run) -> None:
    cells = labelled(run)
    for program in programs(cells):
        _print_program(program)
    for headline in headlines(cells):
        print_table(_standings(headline))
    found = problems(run, cells)
    _print_untimed(found.untimed)
    _print_failed(found.failed)
    if found.flagged:
        count = counted(found.flagged_cells, "cell")
        print_line(f"\n{count} flagged: the report gives each cause and remedy.", "yellow")
    for warning in found.warnings:
        print_line(f"\n{warning}", "yellow")


def print_line(line: str, style: str = "") -> None:
    Console().print(_plain(line, style), soft_wrap=True)


def print_table(table: Table) -> None:
    print_line(f"\n{table.title}", "bold")
    printed = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in table.header:
        printed.add_column(_plain(title), overflow="fold")
    for row in table.rows:
        printed.add_row(*map(_plain, row))
    console = Console()
    # In a pipe or a CI log nothing needs folding, and a whole name can be searched for.
    (console if console.is_terminal else Console(width=400)).print(printed)


def _plain(text: str, style: str = "") -> Text:
    """Without control characters, or any that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    text = text.encode(encoding, "replace").decode(encoding)
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text), style)


def _print_program(program: Program) -> None:
    def part(ms: float) -> str:
        return f"{duration(ms)} ({percent(program.share(ms))})"

    costs = []
    for cost in program.costs[:MOST_COSTS]:
        before, after = cost.times[program.baseline], cost.times[cost.fastest]
        saved = f"{duration(before - after)} ({cost.fastest})" if after < before else ABSENT
        above = duration(None if cost.limit is None else cost.above_limit(after))
        costs.append((cost.case, f"{cost.calls:,}", part(before), saved, above))
    if rest := program.costs[MOST_COSTS:]:
        calls, ms = sum(c.calls for c in rest), sum(c.times[program.baseline] for c in rest)
        costs.append((counted(len(rest), "more case"), f"{calls:,}", part(ms), "", ""))
    header = ("case", "calls", f"in {program.baseline}", "fastest saves", "above the limit")
    print_table(Table(f"Where the program's time goes: {program.panel}", header, costs))
    totals = [
        (
            total.backend,
            f"{total.cases} of {len(program.costs)}",
            duration(total.ms),
            "baseline" if total.backend == program.baseline else part(total.saved),
            duration(total.above_limit),
        )
        for total in program.totals
    ]
    header = ("backend", "cases", "takes", "saves", "above the limit")
    print_table(Table("What each backend would save", header, totals))
    if program.uncounted:
        names = ", ".join(program.uncounted)
        print_line(f"Not counted, since {program.baseline} has no time for them: {names}", "yellow")


def _standings(headline: Headline) -> Table:
    header = ("backend", "speed-up", "cells", "won/tied/lost/unsure", "of limit", "worst", "best")
    versus = f", against {headline.baseline}" if headline.baseline else ""
    return Table(headline.panel + versus, header, [_row(s) for s in headline.standings])


def _row(standing: Standing) -> tuple[str, ...]:
    record = "/".join(str(standing.verdicts[verdict]) for verdict in VERDICTS)
    return (
        standing.backend,
        "baseline" if standing.is_baseline else ratio(standing.speedup),
        str(standing.shared or standing.timed),
        record if standing.best else ABSENT,
        percent(standing.pct_of_limit),
        ratio(standing.worst.speedup if standing.worst else None),
        ratio(standing.best.speedup if standing.best else None),
    )


def _print_untimed(untimed: list[Problem]) -> None:
    """One line for each backend and status, with its commonest cause."""
    groups = defaultdict(list)
    for problem in untimed:
        groups[problem.backend, problem.status].append(problem)
    if groups:
        print_line("")
    for (backend, status), group in groups.items():
        count = counted(cell_count(group), "cell")
        others = f" (and {counted(len(group) - 1, 'other cause')})" if group[1:] else ""
        print_line(f"{backend}: {count} {status}: {group[0].cause}{others}", "dim")


def _print_failed(failed: list[Problem]) -> None:
    if failed:
        print_line(f"\n{counted(cell_count(failed), 'cell')} failed:", "bold red")
    for problem in failed[:MOST_CAUSES]:
        others = f" and {len(problem.cells) - 1} more" if problem.cells[1:] else ""
        where = f"{problem.cells[0]}{others}"
        print_line(f"  {problem.status}: {problem.backend} on {where}: {problem.cause}", "red")
    if rest := failed[MOST_CAUSES:]:
        print_line(f"  The report has {counted(len(rest), 'more cause')}.", "red")
