# mypy: disable-error-code="empty-body"
"""Every op. The config model, both libraries' functions, tracing and byte counts derive from here.

An entry is the op's function as users call it, so editors take their types from this file.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from runners.ops import elementwise, reads, writes
from runners.ops.op import Arguments, Family, Op, Picks

if TYPE_CHECKING:
    from torch import Tensor

OPS: dict[str, Op] = {}

# Each parameter's type, its role, and what else ATen calls it.
Lhs = Annotated["Tensor", "data", "self"]
Rhs = Annotated["Tensor", "data", "other"]
Input = Annotated["Tensor", "data", "self", "weight"]
Source = Annotated["Tensor", "data", "src", "value", "values"]
Index = Annotated["Tensor", "index", "indices"]
Indices = Annotated[Sequence["Tensor | None"], "indices"]
Dim = Annotated[int, "dim"]
Flag = Annotated[bool, "flag"]
Reduce = Annotated[str, "reduce"]
Out = Annotated["Tensor | None", "out"]

_F = TypeVar("_F", bound=Callable[..., Any])


def entry(
    family: Family,
    rule: Callable[..., Any],
    picks: Picks | None = None,
    reduce: Callable[[Arguments], str | None] | str | None = None,
    aten: str = "",
    precise: bool = False,
) -> Callable[[_F], _F]:
    """Enters a function in `OPS`. `aten` lists its ATen names, other than its own."""

    def enter(declaration: _F) -> _F:
        name, joins = declaration.__name__, reduce if callable(reduce) else lambda _: reduce
        OPS[name] = Op(declaration, family, rule, picks, joins, (name, *aten.split()), precise)
        return declaration

    return enter


def _if_accumulate(arguments: Arguments) -> str | None:
    return "sum" if arguments["accumulate"] else None


@entry("elementwise", elementwise.product, aten="mul_")
def mul(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("read", reads.slices, "slices")
def index_select(input: Input, dim: Dim, index: Index, *, out: Out = None) -> "Tensor": ...


@entry("read", reads.elements, "elements")
def gather(input: Input, dim: Dim, index: Index, *, out: Out = None) -> "Tensor": ...


@entry("read", reads.flat, "flat")
def take(input: Input, index: Index, *, out: Out = None) -> "Tensor": ...


@entry("read", reads.rows, "rows")
def embedding(input: Input, index: Index, *, out: Out = None) -> "Tensor": ...


@entry("read", reads.leading, "leading")
def index(input: Input, indices: Indices, *, out: Out = None) -> "Tensor": ...


@entry("write", writes.slices, "slices")
def index_copy_(input: Input, dim: Dim, index: Index, source: Source) -> "Tensor": ...


@entry("write", writes.slices, "slices")
def index_copy(
    input: Input, dim: Dim, index: Index, source: Source, *, out: Out = None
) -> "Tensor": ...


@entry("write", writes.slices_of_equal_rank, "slices", "sum")
def index_add_(input: Input, dim: Dim, index: Index, source: Source) -> "Tensor": ...


@entry("write", writes.slices_of_equal_rank, "slices", "sum")
def index_add(
    input: Input, dim: Dim, index: Index, source: Source, *, out: Out = None
) -> "Tensor": ...


@entry("write", writes.leading, "leading", _if_accumulate, aten="index_fill_", precise=True)
def index_put_(
    input: Input, indices: Indices, source: Source, accumulate: Flag = False
) -> "Tensor": ...


@entry("write", writes.leading, "leading", _if_accumulate, aten="index_fill", precise=True)
def index_put(
    input: Input, indices: Indices, source: Source, accumulate: Flag = False, *, out: Out = None
) -> "Tensor": ...


@entry("write", writes.elements, "elements")
def scatter_(input: Input, dim: Dim, index: Index, source: Source) -> "Tensor": ...


@entry("write", writes.elements, "elements")
def scatter(
    input: Input, dim: Dim, index: Index, source: Source, *, out: Out = None
) -> "Tensor": ...


@entry("write", writes.elements, "elements", "sum")
def scatter_add_(input: Input, dim: Dim, index: Index, source: Source) -> "Tensor": ...


@entry("write", writes.elements, "elements", "sum")
def scatter_add(
    input: Input, dim: Dim, index: Index, source: Source, *, out: Out = None
) -> "Tensor": ...


@entry(
    "write",
    writes.elements,
    "elements",
    itemgetter("reduce"),
    aten="scatter_.reduce scatter_.value_reduce",
)
def scatter_reduce_(
    input: Input, dim: Dim, index: Index, source: Source, reduce: Reduce, *,
    include_self: Flag = True,
) -> "Tensor": ...  # fmt: skip


@entry(
    "write",
    writes.elements,
    "elements",
    itemgetter("reduce"),
    aten="scatter.reduce scatter.value_reduce scatter.reduce_out scatter.value_reduce_out",
)
def scatter_reduce(
    input: Input, dim: Dim, index: Index, source: Source, reduce: Reduce, *,
    include_self: Flag = True, out: Out = None,
) -> "Tensor": ...  # fmt: skip
