"""A run's tables: their columns, their files, and merging several into one."""

from orchestrator.results.merging import merge
from orchestrator.results.run import Run, RunError
from orchestrator.results.store import load, save

__all__ = ["Run", "RunError", "load", "merge", "save"]
