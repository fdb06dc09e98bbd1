"""A run in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.results.schema import RESULTS, SAMPLES, conform


class RunError(Exception):
    """A run cannot be read, written or compared. The message says what to do."""


@dataclass
class Run:
    results: pl.DataFrame
    """One row a cell."""
    samples: pl.DataFrame
    """Every raw timing; empty where the source kept none."""
    meta: dict[str, Any]
    """The contents of run.json."""
    directory: Path | None = None

    def __post_init__(self) -> None:
        self.results = conform(self.results, RESULTS)
        self.samples = conform(self.samples, SAMPLES)

    @property
    def name(self) -> str:
        return str(self.meta.get("config", {}).get("name", "run"))

    @property
    def complete(self) -> bool:
        return bool(self.meta.get("complete", True))

    @property
    def parts(self) -> dict[str | None, dict[str, Any]]:
        """The run.json behind each value of the `run` column, which only a merge fills."""
        return self.meta.get("runs") or {None: self.meta}
