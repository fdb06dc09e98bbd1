from collections.abc import Callable, Sequence
from typing import Any, Literal, final

from torch import Tensor

from runners.kernels.dispatch import Prepared
from runners.ops.layout import Layout
from runners.ops.program import Program

PROFILE: Literal["release", "debug"]
STREAM_VARIANTS: int
STRIDED_KERNEL_VERSION: str

def simd_level() -> Literal["avx512", "avx2", "portable"]: ...
def set_num_threads(n: int | None) -> None:
    """Sets our kernels' thread count alone. With None, as at first, it follows PyTorch's."""

def get_num_threads() -> int: ...

@final
class Dispatcher:
    """Runs what `prepare` makes of the arguments, which it keeps for each layout."""

    def __new__(
        cls,
        prepare: Callable[..., Prepared],
        names: list[str],
        by_position: int,
        defaults: dict[str, Any],
    ) -> Dispatcher: ...
    def __call__(self, *arguments: Any, **named: Any) -> Tensor: ...

@final
class Kernel:
    """Native code for one set of layouts. Only a `Dispatcher` can run it."""

def compile(program: Program) -> Kernel: ...
def peer_mul(layouts: Sequence[Layout]) -> Kernel: ...
def peer_gather(dim: int, layouts: Sequence[Layout]) -> Kernel: ...
def peer_scatter(dim: int, layouts: Sequence[Layout]) -> Kernel: ...

@final
class Stream:
    """Reads all of `reads` while it fills `write` with 0x3c bytes, in one of several ways."""

    def __new__(cls, reads: Sequence[Tensor], write: Tensor, variant: int) -> Stream: ...
    def __call__(self) -> None: ...

@final
class Loop:
    """Calls a C function of word-sized arguments. Returns its first status other than 0."""

    def __new__(cls, function: int, words: Sequence[int]) -> Loop: ...
    def __call__(self, calls: int) -> int: ...
