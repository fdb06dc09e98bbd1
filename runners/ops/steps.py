# mypy: disable-error-code="empty-body"
"""Steps that a fused region may hold, although they are no case and no function of a library."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from runners.ops import moves
from runners.ops.elementwise import arithmetic, comparison, copied
from runners.ops.op import Op
from runners.ops.table import Dim, Dims, Input, Lhs, Out, Rhs, entry

if TYPE_CHECKING:
    from torch import Tensor

STEPS: dict[str, Op] = {}
MOVES: dict[str, Op] = {}
"""Those that are no more than copies. They always get an `out`."""

Inputs = Annotated[Sequence["Tensor"], "data"]


@entry("elementwise", comparison("eq"), table=STEPS)
def eq(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", comparison("ne"), table=STEPS)
def ne(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", comparison("lt"), table=STEPS)
def lt(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", comparison("le"), table=STEPS)
def le(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", comparison("lt", swapped=True), table=STEPS)
def gt(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", comparison("le", swapped=True), table=STEPS)
def ge(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("log", "complex", floats=True), aten="log_", table=STEPS)
def log(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("erf", "complex", floats=True), aten="erf_", table=STEPS)
def erf(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", copied, table=MOVES)
def fill(value: Rhs, *, out: Out) -> "Tensor": ...


@entry("move", moves.joined, table=MOVES)
def cat(inputs: Inputs, dim: Dim, *, out: Out) -> "Tensor": ...


@entry("move", moves.flipped, table=MOVES)
def flip(input: Input, dims: Dims, *, out: Out) -> "Tensor": ...
