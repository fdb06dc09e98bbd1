# mypy: disable-error-code="empty-body"
"""Every op. The config model, both libraries' functions, tracing and byte counts derive from here.

An entry is the op's function as users call it, so editors take their types from this file.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from runners.ops import bags, elementwise, reads, reductions, writes
from runners.ops.elementwise import arithmetic
from runners.ops.op import Arguments, Family, Op, Picks

if TYPE_CHECKING:
    from torch import Tensor

OPS: dict[str, Op] = {}

# Each parameter's type, its role, and what else ATen calls it.
Lhs = Annotated["Tensor", "data", "self"]
Rhs = Annotated["Tensor | complex", "operand", "other", "min", "max"]
Either = Annotated["Tensor | complex", "operand", "self"]
Condition = Annotated["Tensor", "condition"]
Input = Annotated["Tensor", "data", "self", "weight"]
Source = Annotated["Tensor", "data", "src", "value", "values"]
Index = Annotated["Tensor", "index", "indices"]
Indices = Annotated[Sequence["Tensor | None"], "indices"]
Offsets = Annotated["Tensor | None", "offsets"]
Weights = Annotated["Tensor | None", "weights", "per_sample_weights"]
Dim = Annotated[int, "dim"]
Dims = Annotated[int | Sequence[int] | None, "dims"]
Keepdim = Annotated[bool, "keepdim"]
Mode = Annotated[str, "mode"]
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
    table: dict[str, Op] = OPS,
) -> Callable[[_F], _F]:
    """Enters a function in a table. `aten` lists its ATen names, other than its own."""

    def enter(declaration: _F) -> _F:
        name, joins = declaration.__name__, reduce if callable(reduce) else lambda _: reduce
        table[name] = Op(declaration, family, rule, picks, joins, (name, *aten.split()), precise)
        return declaration

    return enter


def _if_accumulate(arguments: Arguments) -> str | None:
    return "sum" if arguments["accumulate"] else None


@entry("elementwise", elementwise.copied, aten="copy_ clone _to_copy lift_fresh_copy")
def copy(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("add"))
def add(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("add"))
def add_(lhs: Lhs, rhs: Rhs) -> "Tensor": ...


@entry("elementwise", arithmetic("sub", "bool"))
def sub(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("sub", "bool"))
def sub_(lhs: Lhs, rhs: Rhs) -> "Tensor": ...


@entry("elementwise", arithmetic("mul"))
def mul(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("mul"))
def mul_(lhs: Lhs, rhs: Rhs) -> "Tensor": ...


@entry("elementwise", arithmetic("div", floats=True))
def div(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("div", floats=True))
def div_(lhs: Lhs, rhs: Rhs) -> "Tensor": ...


@entry("elementwise", arithmetic("maximum", "complex"), aten="max.other clamp_min clamp_min_")
def maximum(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("minimum", "complex"), aten="min.other clamp_max clamp_max_")
def minimum(lhs: Lhs, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("neg", "bool"), aten="neg_")
def neg(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("abs", "bool"), aten="abs_")
def abs(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("conj"), aten="conj_physical conj_physical_ _conj_physical")
def conj(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("exp", floats=True), aten="exp_")
def exp(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("sqrt", floats=True), aten="sqrt_")
def sqrt(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("rsqrt", floats=True), aten="rsqrt_")
def rsqrt(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("tanh", floats=True), aten="tanh_")
def tanh(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("sigmoid", floats=True), aten="sigmoid_")
def sigmoid(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", elementwise.rectified, aten="relu_")
def relu(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("silu", "bool int"), aten="silu_")
def silu(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", arithmetic("gelu", "bool int complex"), aten="gelu_")
def gelu(input: Input, *, out: Out = None) -> "Tensor": ...


@entry("elementwise", elementwise.chosen)
def where(condition: Condition, lhs: Either, rhs: Rhs, *, out: Out = None) -> "Tensor": ...


@entry("reduction", reductions.total)
def sum(
    input: Input, dim: Dims = None, *, keepdim: Keepdim = False, out: Out = None
) -> "Tensor": ...


@entry("reduction", reductions.product)
def prod(
    input: Input, dim: Dims = None, *, keepdim: Keepdim = False, out: Out = None
) -> "Tensor": ...


@entry("reduction", reductions.mean)
def mean(
    input: Input, dim: Dims = None, *, keepdim: Keepdim = False, out: Out = None
) -> "Tensor": ...


@entry("reduction", reductions.extreme("amax"), aten="max.default")
def amax(
    input: Input, dim: Dims = None, *, keepdim: Keepdim = False, out: Out = None
) -> "Tensor": ...


@entry("reduction", reductions.extreme("amin"), aten="min.default")
def amin(
    input: Input, dim: Dims = None, *, keepdim: Keepdim = False, out: Out = None
) -> "Tensor": ...


@entry("bag", bags.rows, "rows", aten="_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    input: Input, index: Index, offsets: Offsets = None, mode: Mode = "sum", *,
    weights: Weights = None, out: Out = None,
) -> "Tensor": ...  # fmt: skip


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


@entry(
    "write",
    writes.leading,
    "leading",
    _if_accumulate,
    aten="index_fill_ _index_put_impl_",
    precise=True,
)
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
