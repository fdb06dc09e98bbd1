"""Presenting a run: one HTML page that works offline, and a summary for the terminal."""

from pathlib import Path

from orchestrator.report.contrast import Contrast
from orchestrator.results import Run
from orchestrator.results.store import write_atomically


def write_report(run: Run, directory: str | Path, comparison: Contrast | None = None) -> Path:
    # seaborn takes over a second to import, and the terminal's tables do without it.
    from orchestrator.report.page import render

    path = Path(directory, "report.html")
    write_atomically(path, render(run, comparison).encode())
    return path
