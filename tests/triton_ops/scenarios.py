"""Small programs that between them reach every path of the kernel, and what each should give."""

from collections.abc import Callable
from functools import partial
from math import inf, nan
from typing import NamedTuple

import torch

from runners.kernels.tensors import layout_of, torch_dtype
from runners.ops import OPS
from runners.ops.layout import Layout
from runners.ops.program import Access, Lookup, Pass, Program
from runners.ops.reversal import on_forward_slots
from tests.kernels import oracle
from tests.triton_ops import fused


class Scenario(NamedTuple):
    program: Program
    tensors: list
    expected: torch.Tensor


def values(dtype, *shape):
    """Small whole numbers: every dtype holds their sums and products exactly, in any order."""
    real, imaginary = torch.randint(-3, 4, (2, *shape))
    return (real + 1j * imaginary if dtype.startswith("c") else real).to(torch_dtype(dtype))


def from_op(op, *arguments):
    def described(value):
        if isinstance(value, list):
            return [*map(described, value)]
        return layout_of(value) if isinstance(value, torch.Tensor) else value

    flat = [x for value in arguments for x in (value if isinstance(value, list) else [value])]
    tensors = [x for x in flat if isinstance(x, torch.Tensor)]
    first, *rest = arguments
    if op == "scatter_reduce_":
        expected = _scatter_reduce(*arguments)
    elif op == "index":
        expected = first[tuple(rest[0])]
    else:
        expected = getattr(first.clone(), op)(*rest)
    if not OPS[op].in_place:
        tensors.append(torch.full(expected.shape, 77, dtype=expected.dtype))
        arguments += (tensors[-1],)
    return Scenario(OPS[op].lower(*map(described, arguments)), tensors, expected)


def _scatter_reduce(input, dim, index, source, reduce, include_self):
    return input.scatter_reduce(dim, index, source, reduce, include_self=include_self)


def permuted(dtype, shape, left, right):
    def operand(order):
        stored = values(dtype, *(shape[axis] for axis in order))
        return stored.permute([order.index(axis) for axis in range(len(shape))])

    return from_op("mul", operand(left), operand(right))


def reduction(dtype, reduce, rows=19, include_self=True):
    source = values(dtype, 70, 3)
    if reduce == "prod":
        units = [1, -1, 1j, -1j] if source.is_complex() else [1, -1, -1, 1]
        source = torch.tensor(units)[torch.randint(4, source.shape)].to(source.dtype)
    input = values(dtype, rows, 3)
    if reduce in ("amax", "amin") and source.is_floating_point():
        source[5, 0], source[6, 1] = nan, -nan
        input[1], input[2] = nan, -nan
    index = torch.randint(19, (70, 3))
    return from_op("scatter_reduce_", input, 0, index, source, reduce, include_self)


def fused_chain(dtype):
    """out[to] += table[at] * weights[kind], in one pass."""
    out, table, weights = values(dtype, 9, 24), values(dtype, 30, 24), values(dtype, 4)
    to, at, kind = (torch.randint(high, (50,)) for high in (9, 30, 4))
    target = Access(0, (0, 1), (Lookup(3, (1, 0), ((9, 24),)),))
    rows = Access(1, (0, 1), (Lookup(4, (1, 0), ((30, 24),)),))
    scales = Access(2, (0, 0), (Lookup(5, (1, 0), ((4, 1),)),))
    tensors = [out, table, weights, to, at, kind]
    step = Pass((50, 24), target, (rows, scales), "add")
    expected = out.index_add(0, to, table[at] * weights[kind, None])
    return Scenario(Program(tuple(map(layout_of, tensors)), (), (step,), 0), tensors, expected)


def column_sums(dtype):
    """A combine whose target has stride 0 along an axis, and no lookup."""
    out, source = values(dtype, 40), values(dtype, 20, 40)
    step = Pass((20, 40), Access(0, (0, 1)), (Access(1, (40, 1)),), "add")
    program = Program((layout_of(out), layout_of(source)), (), (step,), 0)
    return Scenario(program, [out, source], out + source.sum(0).to(out.dtype))


def wide_offsets(dtype):
    """The table claims a span that needs 64-bit offsets; the indices stay in its real rows."""
    program, tensors, expected = rows(dtype)
    claimed = Layout.dense((2**31, 24), dtype)
    wide = OPS["index_select"].lower(claimed, 0, *program.arguments[1:])
    return Scenario(wide, tensors, expected)


def rows(dtype):
    return from_op("index_select", values(dtype, 30, 24), 0, torch.randint(30, (21,)).int())


def _call(op, build):
    return lambda dtype: from_op(op, *build(partial(values, dtype)))


def by_oracle(program, tensors):
    copies = [moved(tensor, "cpu", copy=True) for tensor in tensors]
    return Scenario(program, tensors, oracle.KERNELS.bind(program)(*copies))


def _fused(build):
    return lambda dtype: by_oracle(*build(partial(values, dtype)))


def _lowered(op, build):
    def make(dtype):
        arguments = build(partial(values, dtype))
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        layouts = (layout_of(x) if isinstance(x, torch.Tensor) else x for x in arguments)
        return by_oracle(OPS[op].lower(*layouts), tensors)

    return make


def _reduced(op, shape, dims):
    def build(v):
        input = torch.tensor([1, -1, 1j, -1j])[_index(4, *shape)] if op == "prod" else v(*shape)
        if op in ("amax", "amin") and input.is_floating_point():
            input.view(-1)[7] = nan
        kept = [n for axis, n in enumerate(shape) if axis not in dims]
        exact = op == "sum" and not (input.is_floating_point() or input.is_complex())
        return input, dims, False, torch.empty(kept, dtype=torch.int64 if exact else input.dtype)

    return _lowered(op, build)


def _bags(mode, width, starts=None, weighted=False):
    def build(v):
        index = _index(30, 6, 9) if starts is None else _index(30, 100)
        offsets = starts and torch.tensor(starts, dtype=torch.int32)
        out = v(len(starts or index), width)
        return v(30, width), index, offsets, mode, v(*index.shape) if weighted else None, out

    return _lowered("embedding_bag", build)


def _messages(combine, rows=9):
    def build(v):
        edges = _index(30, 80, 1), v(80, 1).float(), _index(9, 80, 1)
        return fused.messages(v(30, 64), *edges, v(rows, 64), combine)

    return _fused(build)


def every_function(dtype):
    x = torch.randn(40, dtype=torch_dtype(dtype))
    f, names = fused.Fused(40), ["exp", "tanh", "sigmoid", "silu", "conj", "neg"]
    value = own = f.read(x)
    if x.is_complex():
        names += ["sqrt", "rsqrt"]
    else:
        names += ["erf", "gelu", "sqrt", "rsqrt", "log"]
        own = f.apply("abs", own)
    for name in [*names, "abs"]:
        value = f.apply("add", value, f.cast(f.apply(name, own), f.dtype(own)))
    divisor = f.number(3 - 4j if x.is_complex() else 7, f.dtype(own))
    return by_oracle(*f.into(torch.empty_like(x), f.apply("div", value, divisor)))


def masked_softmax(dtype):
    """Rows that begin with -inf, have nothing else, end in inf or hold a NaN, and a rising one."""
    x = values(dtype, 5, 5000)
    x[0, :4500], x[1], x[2, -1], x[3, 9], x[4] = -inf, -inf, inf, nan, torch.arange(5000) / 20
    return Scenario(*fused.softmax(x, 1, torch.empty_like(x)), x.softmax(1))


def backward_table(dtype):
    """A sum into a table whose rows are in reverse."""
    table, index, source = values(dtype, 9, 24), _index(9, 30), values(dtype, 30, 24)
    backward = layout_of(table)._replace(strides=(-24, 1))
    program = OPS["index_add_"].lower(backward, 0, layout_of(index), layout_of(source))
    expected = table.index_add(0, 8 - index, source)
    return Scenario(on_forward_slots(program), [table, index, source], expected)


def _index(high, *shape):
    return torch.randint(high, shape)


_EVERY = ("f16", "bf16", "f32", "f64", "c64", "c128", "i32", "i64")
_BUILDERS: dict[str, tuple[Callable, tuple[str, ...]]] = {
    "ragged_run": (_call("mul", lambda v: (v(301), v(301))), _EVERY),
    "scalars": (_call("mul", lambda v: (v(), v())), ("f32", "c128")),
    "unaligned": (_call("mul", lambda v: (v(65)[1:], v(130)[2::2])), ("f16", "c64")),
    "outer": (_call("mul", lambda v: (v(9, 1), v(1, 72))), ("bf16", "f64")),
    "pairs": (_call("mul", lambda v: (v(1, 35, 2), v(7, 1, 2))), ("f16", "f32")),
    "conjugate": (_call("mul", lambda v: (v(40).conj(), v(40))), ("c64",)),
    "negative": (_call("mul", lambda v: (v(40).conj().imag, v(40).real)), ("c128",)),
    "transposed": (partial(permuted, shape=(37, 20), left=(0, 1), right=(1, 0)), ("f16", "c64")),
    "three_orders": (
        partial(permuted, shape=(9, 10, 11), left=(0, 2, 1), right=(1, 2, 0)),
        ("f32", "c128"),
    ),
    "high_rank": (
        partial(permuted, shape=(3,) * 7, left=(*range(7),), right=(4, 0, 6, 2, 5, 3, 1)),
        ("f64",),
    ),
    "planar": (_call("mul", lambda v: (v(3, 200).T, v(3))), ("f32",)),
    "rows": (rows, ("bf16", "f32", "c64")),
    "wide_offsets": (wide_offsets, ("f32",)),
    "last_dim": (_call("gather", lambda v: (v(5, 90), 1, _index(90, 5, 40))), ("f32",)),
    "take_digits": (_call("take", lambda v: (v(6, 7).T, _index(84, 50) - 42)), ("i64",)),
    "two_lookups": (
        _call("index", lambda v: (v(6, 7, 3), [_index(6, 9, 1), _index(7, 4)])),
        ("f32",),
    ),
    "write_rows": (
        _call("index_copy_", lambda v: (v(30, 24), 0, torch.randperm(30)[:20], v(24, 20).T)),
        ("f16", "c64", "c128"),
    ),
    "add_rows": (_call("index_add_", lambda v: (v(9, 24), 0, _index(9, 30), v(30, 24))), _EVERY),
    "add_to_gaps": (
        _call("index_add_", lambda v: (v(9, 40)[:, 1::3], 0, torch.arange(30) % 9, v(30, 13))),
        ("f16",),
    ),
    "turns_of_rows": (
        _call("index_add_", lambda v: (v(40, 24), 0, _index(12, 30) * 3, v(30, 24))),
        ("f16", "bf16"),
    ),
    "turns_of_columns": (
        _call("index_add_", lambda v: (v(5, 40), 1, _index(12, 30), v(5, 30))),
        ("f16",),
    ),
    "turns_of_a_put": (
        _call("index_put_", lambda v: (v(9, 7), [_index(18, 30) - 9, _index(2, 30)], v(30), True)),
        ("f32", "c64"),
    ),
    "put_wide_rows": (
        _call("index_put_", lambda v: (v(9, 40), [_index(9, 30)], v(30, 40), True)),
        ("f32",),
    ),
    "turns_of_a_prod": (partial(reduction, reduce="prod", rows=200), ("f16",)),
    "small_transposed": (partial(permuted, shape=(37, 20), left=(0, 1), right=(1, 0)), ("c64",)),
    "small_rows": (rows, ("f16",)),
    "amax_alone": (partial(reduction, reduce="amax", include_self=False), ("f16", "i64")),
    "prod_alone": (partial(reduction, reduce="prod", include_self=False), ("c64",)),
    "histogram": (
        _call("index_add_", lambda v: (v(2, 17), 1, _index(17, 600), v(2, 600))),
        ("f16", "f32", "c64", "i64"),
    ),
    "one_bin": (
        _call("index_add_", lambda v: (v(1).as_strided([1], [2**40]), 0, _index(1, 600), v(600))),
        ("f32",),
    ),
    "fused_chain": (fused_chain, ("f32", "c64")),
    "column_sums": (column_sums, ("f32",)),
    "prod": (partial(reduction, reduce="prod"), ("f16", "bf16", "f32", "c64", "c128", "i64")),
    "amax": (partial(reduction, reduce="amax"), ("f16", "f32", "f64", "i32")),
    "amin": (partial(reduction, reduce="amin"), ("bf16", "f32", "f64", "i64")),
    "mean": (partial(reduction, reduce="mean"), ("f16", "f32", "c128", "i32")),
    "backward_table": (backward_table, ("f16",)),
    "functions": (every_function, ("f32", "f64", "c64")),
    "gelu": (_lowered("gelu", lambda v: (torch.linspace(-4, 9, 300).half(), v(300))), ("f16",)),
    "flip": (_fused(lambda v: fused.flip(v(5, 64), 1, v(5, 64))), ("f16", "u8")),
    "cat": (_fused(lambda v: fused.cat([v(40, 3), v(40, 5)], 1, v(40, 8))), ("bool",)),
    "rope": (_fused(lambda v: fused.rope(v(3, 5, 32), v(5, 32), v(5, 32), v(3, 5, 32))), ("f16",)),
    "messages": (_messages("add"), ("f16",)),
    "turns_of_messages": (_messages("add", rows=40), ("f16",)),
    "banded_messages": (_messages("add"), ("f32",)),
    "largest_message": (_messages("max"), ("f32",)),
    "sum_of_triples": (_reduced("sum", (700, 3), [1]), ("f32",)),
    "sum_of_all": (_reduced("sum", (30_001,), [0]), ("bool",)),
    "amax_of_columns": (_reduced("amax", (700, 72), [0]), ("f32",)),
    "many_columns": (_reduced("amin", (5, 19, 64), [1]), ("i32",)),
    "prod_of_rows": (_reduced("prod", (9, 49), [1]), ("c64",)),
    "mean_of_images": (_reduced("mean", (40, 6, 49), [0, 2]), ("f16",)),
    "small_mean_of_images": (_reduced("mean", (40, 6, 49), [0, 2]), ("f64",)),
    "rms_norm": (_fused(lambda v: fused.rms_norm(v(9, 200), v(200), v(9, 200))), ("f16",)),
    "small_layer_norm": (
        _fused(lambda v: fused.layer_norm(v(9, 96), v(96), v(96), v(9, 96))),
        ("f32",),
    ),
    "softmax_of_columns": (
        _fused(lambda v: fused.softmax(v(2, 50, 24), 1, v(2, 50, 24))),
        ("f32",),
    ),
    "looped_softmax": (masked_softmax, ("f32",)),
    "looped_and_split_softmax": (
        _fused(lambda v: fused.softmax(v(20_000), 0, v(20_000))),
        ("f32",),
    ),
    "many_weighted_bags": (_bags("sum", 16, weighted=True), ("f16",)),
    "ragged_bags": (_bags("mean", 24, [0, 0, 3, 90, 100]), ("f32",)),
    "many_ragged_bags": (_bags("max", 1, [0, 5, 5, 60]), ("f32",)),
}
NAMES = [f"{name}-{dtype}" for name, (_, dtypes) in _BUILDERS.items() for dtype in dtypes]


def scenario(name):
    torch.manual_seed(0)
    kind, dtype = name.split("-")
    return _BUILDERS[kind][0](dtype)


def moved(tensor, device, copy=False):
    """The same view of a copy of the storage: `to` would close gaps and resolve lazy signs."""
    view = torch.empty(0, dtype=tensor.dtype, device=device)
    storage = tensor.untyped_storage().to(device=device)
    storage = storage.clone() if copy else storage
    view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    view = view.conj() if tensor.is_conj() else view
    return torch._neg_view(view) if tensor.is_neg() else view
