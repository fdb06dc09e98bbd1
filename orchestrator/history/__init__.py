"""`orchestrate history`: the gate over a range of commits."""

import json
from dataclasses import asdict
from pathlib import Path

from orchestrator.config.suite import Suite
from orchestrator.history.bisection import bisect
from orchestrator.history.findings import History
from orchestrator.history.measuring import Trail
from orchestrator.measuring.workers import nursery_for
from orchestrator.results import RunError
from orchestrator.results.store import write_atomically
from orchestrator.revisions.git import Repository
from orchestrator.revisions.sources import gated
from orchestrator.running.directories import refuse_overwrite, run_directory


def trace(suite: Suite, span: str, output: Path | None) -> tuple[History, Path]:
    """Returns what it found, and the path of its page."""
    repository = Repository.of(suite.source)
    commits = repository.between(span)
    parts, notes = gated(suite, repository)
    if output is not None:
        refuse_overwrite(output)
    history, raw = History(suite.name, span, commits, notes), []
    with nursery_for(suite) as nursery:
        for part in parts:
            trail = Trail(part, repository, commits, nursery)
            measured = bisect(len(commits), trail.builds, trail.differ)
            history.add(measured, trail.spans, trail.unbuilt)
            raw += [
                {"since": commits[low].id, "commit": commits[high].id} | cell._asdict() | asdict(p)
                for (low, high), cells in trail.spans.items()
                for cell, p in cells.items()
            ]
    if not (history.times or history.steps):
        causes = [*history.unbuilt.values(), *(each["new"] for each in raw if each["new"] != "ok")]
        problem = f"no cell could be timed at two commits of {span}."
        raise RunError("\n".join([problem, *list(dict.fromkeys(causes))[:3]]))

    from orchestrator.history.page import render  # seaborn takes over a second to import

    directory = run_directory(f"{suite.name}-history", output, resume=False)
    write_atomically(directory / "report.html", render(history).encode())
    write_atomically(directory / "history.md", history.markdown().encode())
    write_atomically(directory / "history.json", json.dumps({"cells": raw}).encode())
    return history, directory / "report.html"
