"""Resolves a YAML config to a `Suite`. Nothing here imports torch or runs user code."""

from orchestrator.config.loading import load_suite
from orchestrator.config.model import json_schema
from orchestrator.config.overrides import Overrides
from orchestrator.config.problems import ConfigError

__all__ = ["ConfigError", "Overrides", "json_schema", "load_suite"]
