"""What a range of commits did to each cell: its steps, and its time at each measured commit."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from orchestrator.compare.against import is_broken, judged
from orchestrator.compare.comparison import PLACE, named
from orchestrator.measuring.side_by_side import CellKey, Pairs
from orchestrator.report.contrast import Table
from orchestrator.report.markdown import markdown
from orchestrator.report.terminal import print_line, print_table
from orchestrator.report.units import counted, time_change
from orchestrator.revisions.git import Commit

Spans = dict[tuple[int, int], dict[CellKey, Pairs]]


class Step(NamedTuple):
    cell: CellKey
    since: int
    at: int
    """Any commits between these two do not build."""
    verdict: str
    change: str


@dataclass
class History:
    """Commits go by their positions in `commits`."""

    name: str
    span: str
    commits: list[Commit]
    notes: list[str]
    steps: list[Step] = field(default_factory=list)
    times: dict[CellKey, dict[int, float]] = field(default_factory=dict)
    measured: set[int] = field(default_factory=set)
    unbuilt: dict[int, str] = field(default_factory=dict)

    def add(self, measured: list[int], spans: Spans, unbuilt: dict[int, str]) -> None:
        """A time follows from the one before by their ratio, so the machine's drift is left out."""
        self.measured |= set(measured)
        self.unbuilt |= unbuilt
        for low, high in pairwise(measured):
            for cell, pairs in spans[low, high].items():
                if is_broken(pairs):
                    self.steps.append(Step(cell, low, high, "no longer ok", pairs.new))
                elif pairs.ok:
                    change, verdict = judged(cell, pairs)
                    times = self.times.setdefault(cell, {})
                    times[high] = times.setdefault(low, change.old_ms) / change.speedup.value
                    if verdict in ("slower", "faster"):
                        size = time_change(change.speedup.value)
                        self.steps.append(Step(cell, low, high, verdict, size))
        self.steps.sort(key=lambda step: step.at)

    def culprit(self, step: Step) -> str:
        others = ", ".join(each.id[:9] for each in self.commits[step.since + 1 : step.at])
        return str(self.commits[step.at]) + (f" (or {others}, not built)" if others else "")

    @property
    def title(self) -> str:
        return f"History of {self.span}"

    @property
    def summary(self) -> str:
        commits = len({step.at for step in self.steps})
        found = f"{counted(len(self.steps), 'step')} at {counted(commits, 'commit')}"
        measured = f"Measured {len(self.measured)} of {counted(len(self.commits), 'commit')}."
        return f"{found if commits else 'No step'}. {measured}"

    def tables(self) -> list[Table]:
        steps = [(self.culprit(s), *named(s.cell), s.verdict, s.change) for s in self.steps]
        unbuilt = [(str(self.commits[at]), why) for at, why in sorted(self.unbuilt.items())]
        # Changes that are each too small for a step can add up.
        ends = {cell: times[min(times)] / times[max(times)] for cell, times in self.times.items()}
        whole = [
            (*named(cell), time_change(ends[cell])) for cell in sorted(ends, key=ends.__getitem__)
        ]
        tables = [
            Table("From first to last", (*PLACE, "time"), whole),
            Table("Passed over", ("commit", "cause"), unbuilt),
            Table("Steps", ("commit", *PLACE, "verdict", "time"), steps),
        ]
        return [table for table in tables if table.rows]

    def print(self) -> None:
        for table in self.tables():
            print_table(table)
        print_line("")
        for note in self.notes:
            print_line(note, "yellow")
        print_line(self.summary, "bold")

    def markdown(self) -> str:
        return markdown(self.title, self.summary, self.notes, self.tables()[::-1])
