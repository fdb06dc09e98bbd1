"""Our GPU kernels: every op of the table, with PyTorch's semantics, on any strides."""

from typing import TYPE_CHECKING

from runners.kernels.dispatch import Kernels
from runners.kernels.triton.launch import compile_program
from runners.kernels.triton.parameters import INTERPRETED

if TYPE_CHECKING:
    from runners.ops.table import *  # noqa: F403

DEVICES = ("cuda",)
KERNELS = Kernels(compile_program, "cpu" if INTERPRETED else "cuda")
globals().update(KERNELS.functions("triton"))
