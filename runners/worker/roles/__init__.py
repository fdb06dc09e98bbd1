"""The workers that take turns being timed: a backend, or the limit."""

from runners.worker.roles.backend import BackendRole
from runners.worker.roles.limit import LimitRole

__all__ = ["BackendRole", "LimitRole"]
