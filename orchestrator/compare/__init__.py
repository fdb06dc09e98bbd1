"""The regression gate: has any backend got slower, against a revision or a saved run?"""

from orchestrator.compare.comparison import Comparison
from orchestrator.compare.saved import compare

__all__ = ["Comparison", "compare"]
