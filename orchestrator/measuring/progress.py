"""The progress bar. It has no thread of its own, so it never draws during a timed call."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from orchestrator.measuring import awake
from orchestrator.planning import rough_seconds
from runners.worker.case import Case

REDRAW_SECONDS = 0.2


class CaseProgress:
    """On a terminal a bar; in a log, a line for each case."""

    def __init__(self, cases: Sequence[Case], clock: Callable[[], float] = awake.clock) -> None:
        self._cases, self._clock = cases, clock
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
        self._bar = Progress(
            BarColumn(20),
            text,
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._console.is_interactive,
        )
        self._total = sum(map(rough_seconds, cases))
        self._task = self._bar.add_task("starting workers", total=self._total)
        self._drawn = 0.0

    def __enter__(self) -> "CaseProgress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def __iter__(self) -> Iterator[Case]:
        start, done = self._clock(), 0.0
        for number, case in enumerate(self._cases, start=1):
            text = f"{number}/{len(self._cases)}"
            if done:
                left = (self._clock() - start) * (self._total - done) / done
                text += f", about {timedelta(seconds=round(left))} left"
            text += f": {case.name} {case.dtype}"
            self._bar.update(self._task, completed=done, description=text)
            if self._bar.disable:
                self._console.print(text, soft_wrap=True)
            yield case
            done += rough_seconds(case)

    def tick(self) -> None:
        if self._clock() - self._drawn > REDRAW_SECONDS:
            self._bar.refresh()
            self._drawn = self._clock()
