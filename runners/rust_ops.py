"""Our CPU kernels: every op of the table, with PyTorch's semantics, on any strides."""

from typing import TYPE_CHECKING

from runners import _native
from runners.kernels.dispatch import Kernels

if TYPE_CHECKING:
    from runners.ops.table import *  # noqa: F403

DEVICES = ("cpu",)
KERNELS = Kernels(_native.compile, "cpu")
globals().update(KERNELS.functions("rust"))

set_num_threads = _native.set_num_threads
get_num_threads = _native.get_num_threads
