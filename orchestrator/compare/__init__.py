"""The regression gate: has any backend lost ground between two runs?"""

from orchestrator.compare.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
