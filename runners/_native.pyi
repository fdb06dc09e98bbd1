from collections.abc import Callable, Sequence
from typing import Any, Literal, final

from torch import Tensor

from runners.kernels.dispatch import Recipe
from runners.kernels.triton.launch import Launch
from runners.ops.layout import Layout
from runners.ops.program import Program
from runners.ops.symbols import Step

PROFILE: Literal["release", "debug"]
STREAM_VARIANTS: int
STRIDED_KERNEL_VERSION: str

def simd_level() -> Literal["avx512", "avx2", "portable"]: ...
def set_num_threads(n: int | None) -> None:
    """Sets our kernels' thread count alone. With None, as at first, it follows PyTorch's."""

def get_num_threads() -> int: ...

@final
class Dispatcher:
    """Runs what `prepare` makes of the arguments, which it keeps for all sizes that it fits.

    `screen` sees every call that is not plainly like an earlier one, and may answer it. Where
    `numbers` is true, an argument that is a number is an input of the tape, as a size is.
    """

    def __new__(
        cls,
        screen: Callable[..., Tensor | None],
        prepare: Callable[..., Recipe],
        numbers: Sequence[bool],
    ) -> Dispatcher: ...
    def run(self, arguments: tuple[Any, ...]) -> Tensor: ...

@final
class Kernel:
    """Native code for one set of layouts. Only a `Dispatcher` can run it."""

@final
class Template:
    """A program for the CPU kernels, whose sizes may be symbols."""

@final
class Launches:
    """Kernels that are loaded in the current CUDA context, which is that of `device`."""

    def __new__(cls, launches: Sequence[Launch], device: int) -> Launches: ...

@final
class Replay:
    """Gives the result of each step of a tape, or None if its guards refuse the inputs."""

    def __new__(cls, steps: Sequence[Step]) -> Replay: ...
    def __call__(self, inputs: Sequence[int]) -> list[int] | None: ...

def compile(program: Program) -> Template: ...
def peer_mul(layouts: Sequence[Layout]) -> Kernel: ...
def peer_erased(
    op: str, axes: Sequence[int], views: Sequence[tuple[str, Sequence[int], Sequence[int]]]
) -> Kernel: ...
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
