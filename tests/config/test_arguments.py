"""Operands, indices and regions of one case."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config.model import OperandSpec
from orchestrator.config.operands import view
from orchestrator.config.problems import Invalid
from runners.worker.arena import operands
from runners.worker.case import Indices
from runners.worker.protocol import decode, encode

ROWS = "input: [10, 4], dim: 0"
BAGS = "op: embedding_bag, input: [10, 4], index: [6]"


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.data(), st.lists(st.integers(1, 3), max_size=3))
def test_views_and_their_refusals_are_pytorchs(data, shape):
    rank = len(shape)
    strides = data.draw(st.lists(st.integers(0, 9), min_size=rank, max_size=rank))
    permute = [axis - data.draw(st.sampled_from([0, rank])) for axis in range(rank)]
    permute = data.draw(st.permutations(permute))
    expand = data.draw(st.lists(st.sampled_from([-1, -1, 1, 2, 3]), min_size=rank, max_size=4))
    spec = OperandSpec(shape=shape, strides=strides, offset=5, permute=permute, expand=expand)
    try:
        base = torch.arange(100)
        expected = base.as_strided(shape, strides, 5).permute(permute).expand(expand)
    except RuntimeError:
        expected = None
    if expected is None or -1 in expected.shape:
        with pytest.raises(Invalid):
            view(spec, "i64")
    else:
        ours = view(spec, "i64")
        assert base.as_strided(ours.layout.shape, ours.layout.strides, ours.offset).equal(expected)


def test_out_takes_the_results_shape(case):
    def out(keys):
        layout = case(f"op: mul, lhs: {{shape: [4, 3, 2], permute: [2, 1, 0]}}, rhs: [1], {keys}")
        return layout["out"].layout[:2]

    assert out("") == ((2, 3, 4), (12, 4, 1))
    assert out("out: {strides: [1, 2, 6]}") == ((2, 3, 4), (1, 2, 6))
    assert out("out: {permute: [2, 0, 1]}") == ((2, 3, 4), (1, 8, 2))


def test_arguments_come_in_call_order_with_defaults(case):
    arguments = case(f"op: scatter_reduce, reduce: mean, source: [5, 4], index: [5, 4], {ROWS}")
    assert list(arguments) == ["input", "dim", "index", "source", "reduce", "include_self", "out"]
    assert (arguments["dim"], arguments["reduce"], arguments["include_self"]) == (0, "mean", True)


@pytest.mark.parametrize(
    ("keys", "rule"),
    [
        (f"op: index_select, {ROWS}, index: [50]", Indices(10, "uniform")),
        (f"op: index_copy, {ROWS}, index: [5], source: [5, 4]", Indices(10, "unique")),
        (f"op: index_add_, {ROWS}, index: [50], source: [50, 4]", Indices(10, "uniform")),
        (f"op: scatter_, {ROWS}, index: [10, 4], source: [10, 4]", Indices(10, "unique")),
        ("op: gather, input: [10, 4], dim: -1, index: [10, 9]", Indices(4, "uniform")),
        ("op: take, input: {shape: [10, 4], permute: [1, 0]}, index: [3]", Indices(40, "uniform")),
        ("op: take, input: [9], index: {shape: [3], high: 2, pattern: zipf}", Indices(2, "zipf")),
        (f"op: index_copy_, {ROWS}, index: [0], source: [0, 4]", Indices(1, "uniform")),
    ],
)
def test_how_an_index_is_filled(case, keys, rule):
    index = case(keys)["index"]
    assert (index.indices, index.layout.dtype) == (rule, "i64")


def test_several_indices_are_unique_as_tuples(case, case_problem):
    keys = "op: index_put_, input: [10, 4], indices: [[{n}], [{n}]], source: [1]"
    rules = [index.indices for index in case(keys.format(n=40))["indices"]]
    assert rules == [Indices(10, "unique"), Indices(4, "unique")]
    assert "41 unique indices do not fit in 40" in case_problem(keys.format(n=41))
    assert case(keys.format(n=41) + ", accumulate: yes")["accumulate"] is True


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("op: mul, lhs: [3, 4], rhs: [3, 5]", "rhs: (3, 5) does not broadcast with lhs (3, 4)"),
        ("op: mul, lhs: [4], rhs: [-4]", "rhs[0]: must be greater than or equal to 0"),
        ("op: mul, lhs: [4], rhs: 4x4", "rhs: expected a shape such as"),
        ("op: mul, lhs: [4], rhs: {offset: 1}", "rhs: needs a `shape`"),
        ("op: mul, lhs: [4], rhs: {shape: [4], strides: [1, 1]}", "rhs.strides: [1, 1] needs one"),
        ("op: mul, lhs: [4], rhs: {shape: [4], permute: [1]}", "rhs.permute: [1] must name"),
        ("op: mul, lhs: [4], rhs: {shape: [4], pattern: zipf}", "rhs.pattern: is only for index"),
        ("op: mul, lhs: 2.0, rhs: [4]", "lhs: expected a shape such as [64, 64], or a mapping"),
        ("op: add_, lhs: [4], rhs: 2j", "lhs: dtype f32 cannot hold a result of c64"),
        ("op: neg, input: {shape: [4], strides: [-1], offset: 2}", "input.offset: negative"),
        ("op: neg, input: {shape: [4], strides: [1], order: F}", "input: give either `order`"),
        ("op: neg, input: {shape: [4], range: [2, 1]}", "input.range: holds no value of f32"),
        ("op: neg, input: {shape: [4], range: [0, .inf]}", "input.range: expected two finite"),
        ("op: neg, input: {shape: [4], range: [0, 256], dtype: u8}", "input.range: goes from 0"),
        ("op: neg, input: [4], out: {range: [0, 1]}", "out: `out` is only written"),
        ("op: gather, input: [4], dim: [0], index: [2]", "dim: must be an int"),
        ("op: sum, input: [4, 4], dim: [0, -2]", "dim: [0, -2] names an axis twice"),
        ("op: take, input: [4], index: {shape: [2], range: [0, 1]}", "index.range: is only for"),
        (f"{BAGS}, offsets: {{shape: [2], pattern: zipf}}", "offsets.pattern: use sorted"),
        ("op: region, fn: 'm:f', args: [4]", "args: a region needs a tensor"),
        ("op: region, fn: 'm:f', args: [[4]], init: 4", "init: expected a list or a mapping"),
        ("op: region, fn: 'm:f', kwargs: {x: {shap: [4]}}", "kwargs.x.shap: unknown key"),
        ("op: region, fn: 'm:f', args: [{shape: [4], strides: [-1]}]", "args[0].strides: a torch"),
        ("op: mul, lhs: [1], rhs: [2**40, 2**40]", "rhs: (1099511627776, 1099511627776) is over"),
        (f"op: mul, lhs: [1], rhs: {[1] * 33}", "rhs: has 33 items, over the limit of 32"),
        ("op: mul, lhs: [4, 4], rhs: [4], out: [4]", "out: shape (4,) is not the result's"),
        ("op: mul, lhs: [4, 4], rhs: [4], out: {strides: [2, 1]}", "out: several elements share"),
        ("op: mul, lhs: [4]", "rhs: is missing; mul needs it"),
        ("op: mul, lhs: [4], rhs: [4], dim: 0", "dim: is not for mul, which takes lhs, rhs, out"),
        ("op: mull, lhs: [4], rhs: [4]", "op: unknown op 'mull'; did you mean 'mul'?"),
        ("op: gather, input: [4], dim: 1, index: [2]", "dim: 1 is not between -1 and 0"),
        ("op: take, input: [0], index: [2]", "index: there is nothing to take"),
        ("op: take, input: [4], index: {shape: [2], high: 5}", "index.high: 5 is past the 4"),
        ("op: take, input: [4], index: {shape: [2], dtype: f32}", "index.dtype: f32 cannot index"),
        ("op: take, input: [4], index: {shape: [2], dtype: bool}", "index.dtype: boolean masks"),
        ("op: take, input: [2**32], index: {shape: [2], dtype: i32}", "index.dtype: i32 cannot"),
        ("op: index, input: [4, 4], indices: [[2], [3]]", "indices[1]: (3,) does not broadcast"),
        (f"op: index_copy_, {ROWS}, index: [11], source: [11, 4]", "index: 11 unique indices do"),
        (f"op: scatter_, {ROWS}, index: [11, 1], source: [11, 4]", "index: 11 unique indices do"),
        ("op: region, fn: regions.py, args: [[4]]", "fn: expected file.py:function"),
        ("op: region, fn: 'm:f', args: [{shape: [4], pattern: zipf}]", "args[0]: needs `high`"),
    ],
)
def test_refusals(case_problem, keys, expected):
    assert case_problem(keys).startswith(expected)


def test_an_index_file_gives_the_shape_and_may_wrap_where_the_op_does(case, case_problem, tmp_path):
    np.save("ids.npy", np.array([3, -10, 9], dtype=np.int32))
    index = case("op: take, input: [10], index: {file: ids.npy}")["index"]
    assert (index.layout.shape, index.indices) == ((3,), Indices(10, file=f"{tmp_path}/ids.npy"))
    refusal = case_problem(f"op: index_select, {ROWS}, index: {{file: ids.npy}}")
    assert (
        refusal == "index.file: holds values from -10 to 9, but these indices must be from 0 to 9"
    )


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        (np.array([True]), "", "boolean mask"),
        (np.array([1.0]), "", "must be integers"),
        (np.array([1, None]), "", "is not an array saved by numpy.save"),
        (np.array([10]), "", "must be from -10 to 9"),
        (np.array([1]), "shape: [2]", "the file holds (1,)"),
        (np.array([1]), "pattern: zipf", "either `file` or `pattern`"),
        (b"1,2,3", "", "is not an array saved by numpy.save"),
        (None, "", "No such file"),
    ],
)
def test_bad_index_files(case_problem, tmp_path, content, keys, expected):
    if isinstance(content, bytes):
        (tmp_path / "ids.npy").write_bytes(content)
    elif content is not None:
        np.save("ids.npy", content)
    assert expected in case_problem(f"op: take, input: [10], index: {{file: ids.npy, {keys}}}")


def test_a_region(case, tmp_path):
    region = case(
        "op: region, fn: 'nets.py:layer', args: "
        "[[9, 4], {shape: [20], pattern: zipf, high: 9}, {shape: [4], dtype: complex64}]"
    )
    assert region["fn"] == f"{tmp_path}/nets.py:layer"
    assert [arg.layout.dtype for arg in region["args"]] == ["f32", "i64", "c64"]
    assert [arg.indices for arg in region["args"]] == [None, Indices(9, "zipf"), None]
    assert case("op: region, fn: 'torch:neg', args: [[4]]")["fn"] == "torch:neg"


def test_a_regions_plain_arguments(load):
    (case,) = load(
        "cases: [{name: a, op: region, fn: 'm:f', params: {n: 3}, init: [n, [2*n], 1e-6], "
        "args: [[n], 4, 0.5, null, true, mean], kwargs: {mask: [n], dims: {value: [0, -1]}}}]"
    ).cases
    assert case.arguments["init"] == (3, (6,), 1e-6)
    assert repr(case.arguments["args"][1:]) == "(4, 0.5, None, True, 'mean')"
    assert case.arguments["kwargs"]["dims"] == (0, -1)
    assert [name for name, _ in operands(case)] == ["args[0]", "kwargs[mask]"]
    assert decode(encode(case)) == case


def test_order_reaches_whatever_gives_no_strides(load):
    (case,) = load(
        "order: F\ncases: [{name: a, op: where, condition: [2, 3], "
        "lhs: {shape: [2, 3], order: C}, rhs: {shape: [2, 3], strides: [-4, 1], dtype: f64}}]"
    ).cases
    assert [(*each.layout[1:3], each.offset) for _, each in operands(case)] == [
        ((1, 2), "bool", 0),
        ((3, 1), "f32", 0),
        ((-4, 1), "f64", 4),
        ((1, 2), "f64", 0),
    ]
