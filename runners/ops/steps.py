# mypy: disable-error-code="empty-body"
"""Steps that a fused region may hold, although they are no case and no function of a library."""

from typing import TYPE_CHECKING

from runners.ops.elementwise import arithmetic, comparison
from runners.ops.op import Op
from runners.ops.table import Input, Lhs, Out, Rhs, entry

if TYPE_CHECKING:
    from torch import Tensor

STEPS: dict[str, Op] = {}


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
