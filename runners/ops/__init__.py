"""What each op means: its parameters, its rules and its program. Nothing here imports torch."""

from runners.ops.op import Op
from runners.ops.rules import OperandError
from runners.ops.table import OPS

__all__ = ["OPS", "Op", "OperandError"]
