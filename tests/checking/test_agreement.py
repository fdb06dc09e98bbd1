"""The reference, the peers and our kernels each state every op apart. They must agree."""

from contextlib import suppress

import pytest
import torch

from orchestrator.measuring.fillings import later_fillings
from runners import rust_ops
from runners.ops import OPS
from runners.worker.arena import operands
from runners.worker.backends import (
    BUILT_IN,
    BUILT_IN_DEVICES,
    DEFAULT_DEVICES,
    numpy_views,
    strided_kernel,
    torch_eager,
)
from runners.worker.backends.loading import load_backend

ALL = "dtypes: [f16, bf16, f32, f64, c64, c128, i32, i64]"
ORDERED = "dtypes: [f16, bf16, f32, f64, i32, i64]"
TABLE = "{shape: [5, 6, 7], strides: [1, 80, 11], offset: 3}"
OUT = "out: {strides: [2, 11, 70], offset: 1}"


def twins(op, rest):
    return [f"op: {op}_, {rest}", f"op: {op}, {rest}, {OUT}"]


def writes(input):
    lines = (
        f"input: {input}, dim: -2, source: [5, 9, 7], index: {{shape: [4, 9, 6], pattern: zipf}}"
    )
    rows = f"input: {input}, dim: 1, source: [5, 9, 7]"
    expanded = "index: {shape: [1, 9, 1], expand: [5, 9, 7], pattern: uniform}"
    repeats = "index: {shape: [9], strides: [2], pattern: uniform, dtype: i32}"
    pairs = "indices: [{shape: [8, 1], pattern: uniform}, {shape: [3], pattern: uniform}]"
    entries = [
        *twins("index_copy", f"{ALL}, {rows}, {repeats}"),
        *twins("index_add", f"{ALL}, {rows}, {repeats}"),
        *twins("index_put", f"{ALL}, input: {input}, {pairs}, source: [3, 7]"),
        *twins("index_put", f"{ALL}, input: {input}, {pairs}, source: [7], accumulate: true"),
        *twins("scatter", f"{ALL}, {lines}"),
        *twins("scatter_add", f"{ALL}, {lines}"),
        *twins("scatter_add", f"{ALL}, {rows}, {expanded}"),
    ]
    for reduce in ("sum", "prod", "mean", "amax", "amin"):
        dtypes = ORDERED if reduce[0] == "a" else ALL
        for own in ("true", "false"):
            rest = f"{dtypes}, {lines}, reduce: {reduce}, include_self: {own}"
            entries += twins("scatter_reduce", rest)
    return entries


def reads(input):
    return [
        f"op: mul, {ALL}, lhs: {input}, rhs: [6, 1], {OUT}",
        f"op: index_select, {ALL}, input: {input}, dim: -1, index: {{shape: [7]}}, {OUT}",
        f"op: gather, {ALL}, input: {input}, dim: 1, index: {{shape: [4, 9, 6], dtype: i32}}",
        f"op: take, {ALL}, input: {input}, index: {{shape: [3, 4], permute: [1, 0], dtype: i32}}",
        f"op: index, {ALL}, input: {input}, indices: [[4, 1], [3]]",
        f"op: index, {ALL}, input: {input}, indices: [[5]], {OUT}",
    ]


EDGES = [
    "op: embedding, input: [9, 7], index: [5, 6]",
    f"op: embedding, input: {{shape: [7, 9], permute: [1, 0]}}, index: [5, 6], {OUT}",
    "op: embedding, input: [9, 7], index: []",
    "op: mul, dtypes: [bf16, c64], lhs: [], rhs: []",
    "op: mul, lhs: [0, 3], rhs: [3]",
    "op: mul, dtypes: [bf16], lhs: {shape: [300, 3, 301], permute: [2, 1, 0]}, rhs: [300]",
    "op: take, input: [], index: []",
    "op: take, input: [400, 50], index: [70000]",
    "op: gather, input: [], dim: 0, index: []",
    "op: gather, input: [3, 4], dim: 0, index: [0, 4]",
    "op: index_select, input: [], dim: 0, index: [1]",
    "op: index_select, input: [3, 4], dim: 1, index: []",
    "op: index_select, input: [3, 4], dim: 1, index: [0]",
    "op: index_copy_, input: [3, 4], dim: 0, index: [0], source: [0, 4]",
    "op: index_add_, dtypes: [bf16, f32], input: [], dim: 0, index: [1], source: []",
    "op: index_add_, dtypes: [f16, bf16], input: [1], dim: 0, index: [1000], source: [1000]",
    "op: scatter_add_, input: [3, 4], dim: 0, index: [0, 4], source: [2, 4]",
    "op: scatter_reduce_, dtypes: [bf16, f16, f32], input: [3], dim: 0, index: [70000], "
    "source: [70000], reduce: mean",
    "op: scatter_reduce_, dtypes: [f16, i32], input: [3], dim: 0, index: [900], source: [900], "
    "reduce: prod",
]
REAL = "dtypes: [f16, bf16, f32, f64]"
FLOATS = "dtypes: [f16, bf16, f32, f64, c64, c128]"
BYTES = "dtypes: [u8, bool]"
MATHS = [
    *(f"op: {op}, {ALL}, lhs: {TABLE}, rhs: [6, 1], {OUT}" for op in ("add", "sub", "div")),
    *(f"op: {op}, {ORDERED}, lhs: {TABLE}, rhs: [7]" for op in ("maximum", "minimum")),
    *(f"op: {op}_, {FLOATS}, lhs: {TABLE}, rhs: [6, 1]" for op in ("add", "sub", "mul", "div")),
    *(
        f"op: {op}, dtypes: [f16, bf16, f64], lhs: [300], rhs: {number}"
        for op in ("add", "sub_", "mul", "div_", "maximum")
        for number in (0.1, 65536.0)
    ),
    *(f"op: {op}, {ALL}, input: {TABLE}, {OUT}" for op in ("copy", "neg", "abs", "conj")),
    *(
        f"op: {op}, dtypes: [f16, bf16, f32, f64, c64, i32], input: [20, 30]"
        for op in ("exp", "sqrt", "rsqrt", "tanh", "sigmoid")
    ),
    *(f"op: {op}, {REAL}, input: {at}" for op in ("relu", "silu", "gelu") for at in (TABLE, [300])),
    *(f"op: {op}, {BYTES}, lhs: [301], rhs: [301]" for op in ("add", "mul", "maximum", "div")),
    *(
        f"op: copy, dtypes: [bf16, f32, f64, c64, i64, u8, bool], input: [99], out: {{dtype: {to}}}"
        for to in ("f16", "bf16", "c128", "i32", "u8", "bool")
    ),
    "op: copy, input: [7], out: {shape: [40, 7], order: F}",
    "op: add, dtypes: [f16, c64, i32, u8], lhs: [300], rhs: {shape: [300], dtype: f32}",
    "op: mul, dtypes: [bf16, i64], lhs: [300], rhs: {shape: [], dtype: f64}",
    "op: mul, dtypes: [f32, c128], lhs: [300], rhs: 1+2j",
    "op: add, dtypes: [i32, u8], lhs: [300], rhs: 3",
    "op: neg, dtypes: [f16, i32], input: [300], out: {dtype: f64}",
    "op: sqrt, input: {shape: [300], range: [0, 9]}",
    f"op: where, {ALL}, condition: [6, 7], lhs: {TABLE}, rhs: [7], {OUT}",
    "op: where, dtypes: [f16, i32], condition: [300], lhs: -.inf, rhs: [300]",
    *(
        f"op: {op}, {dtypes}, input: {TABLE}, {axes}"
        for op, dtypes in {"sum": ALL, "prod": ALL, "mean": FLOATS, "amax": ORDERED}.items()
        for axes in ("dim: -2, out: {strides: [2, 11]}", "dim: [0, 2], keepdim: true")
    ),
    *(f"op: {op}, {BYTES}, input: [40, 9], dim: 1" for op in ("sum", "prod", "amax", "amin")),
    *(f"op: {op}, dtypes: [bf16, f32], input: [300, 301]" for op in ("sum", "prod", "amin")),
    "op: sum, dtypes: [f16, bf16], input: [200, 9, 49], dim: [0, 2]",
    "op: mean, dtypes: [f16, f32], input: {shape: [9000, 3], range: [0, 1]}, dim: 0",
    "op: sum, input: [0, 3], dim: 0",
    "op: mean, input: []",
    *(
        f"op: embedding_bag, {REAL}, input: {table}, {bags}"
        for table in ("[50, 8]", "{shape: [8, 50], permute: [1, 0]}")
        for bags in (
            "index: [6, 70], mode: mean",
            "index: [30], offsets: [20], mode: max",
            "index: {shape: [400], dtype: i32}, offsets: [5], weights: [400], out: {order: F}",
        )
    ),
    f"op: index, input: {TABLE}, indices: [null, [4]]",
    f"op: index, input: {TABLE}, indices: [[4, 1], None, [3]]",
    "op: index_put_, input: [5, 6, 7], indices: [~, [4]], source: [5, 4, 7]",
    "op: index_put, input: [5, 6, 7], indices: [[9], ~, [9]], source: [6], accumulate: true",
    f"op: index_add_, {BYTES}, input: [50], dim: 0, index: [90], source: [90]",
    f"op: scatter_, {BYTES}, input: [51], dim: 0, index: [40], source: [40]",
    "op: index_add_, input: [9], dim: 0, index: [90], source: {shape: [90], range: [0, 1]}",
]
ENTRIES = [*MATHS, *EDGES, *(e for at in (TABLE, "[5, 6, 7]") for e in (*reads(at), *writes(at)))]


def test_the_entries_cover_every_op(benches):
    assert {bench.case.op for bench in benches(*ENTRIES)} == set(OPS)


@pytest.mark.filterwarnings("ignore:scatter_reduce", "ignore:Casting complex")
@pytest.mark.parametrize(
    "backend", [torch_eager, numpy_views, rust_ops], ids=["torch", "numpy", "rust"]
)
def test_peers_pass_every_filling_on_every_op_dtype_and_layout(benches, backend):
    problems = []
    for bench in benches(*ENTRIES):
        dtypes = {operand.layout.dtype for _, operand in operands(bench.case)}
        if backend is numpy_views and ("bf16" in dtypes or bench.case.op == "gelu"):
            continue
        if found := bench.problems(getattr(backend, bench.case.op)):
            problems.append((ENTRIES[int(bench.case.name[1:])], bench.case.dtype, found))
    assert not problems, "\n".join(map(str, problems))


def test_strided_kernel_passes_wherever_it_has_the_op(benches):
    passed, problems = set(), []
    for bench in benches(*MATHS, *reads(TABLE)):
        with suppress(NotImplementedError):
            function = getattr(strided_kernel, bench.case.op, None)
            # Its complex tanh overflows to NaN.
            if function and (bench.case.op, bench.case.dtype) != ("tanh", "c64"):
                problems += [(bench.case, found) for found in bench.problems(function)]
                passed.add(bench.case.op)
    assert not problems, "\n".join(map(str, problems))
    assert passed >= set(strided_kernel._ERASED)


def test_doing_nothing_never_passes_every_filling(benches):
    for bench in benches(*ENTRIES):
        if all(operand.layout.numel for _, operand in operands(bench.case)):
            fillings = ("timed", *later_fillings(bench.case, thorough=False))
            assert any(bench.problem(lambda *_, **__: None, each) for each in fillings), bench.case


def test_numpy_has_no_bf16(bench):
    with pytest.raises(NotImplementedError, match="bfloat16"):
        bench("op: mul, dtypes: [bf16], lhs: [2], rhs: [2]").problem(numpy_views.mul)


def test_numpy_checks_bounds_on_its_unbuffered_path():
    table, out = torch.zeros(4, 64), torch.empty(1000, 64)
    with pytest.raises(IndexError):
        numpy_views.index_select(table, 0, torch.full((1000,), 4), out=out)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", BUILT_IN)
def test_the_table_of_devices_is_what_the_modules_say(name):
    devices = getattr(load_backend(name), "DEVICES", DEFAULT_DEVICES)
    assert tuple(devices) == BUILT_IN_DEVICES[name]
