import pytest

from orchestrator.config.families import stored_bytes
from runners.ops import OPS
from runners.ops.layout import DTYPES, Layout


def family(op="mul", random="count: 40", extra="", dtypes=DTYPES):
    return f"""
        dtypes: [{", ".join(dtypes)}]
        cases: [{{name: r, op: {op}, random: {{{random}}}, {extra}}}]
        """


def layouts(case):
    return [case.arguments[key].layout for key in ("lhs", "rhs", "out")]


def is_contiguous(layout):
    dense = Layout.dense(layout.shape, layout.dtype).strides
    return all(
        n == 1 or a == b for n, a, b in zip(layout.shape, layout.strides, dense, strict=True)
    )


def test_a_name_tells_the_truth_about_its_layouts(load):
    cases = load(family(random="count: 400, min_bytes: 1 KB, max_bytes: 500 MB")).cases
    for case in cases:
        kind, (lhs, rhs, out) = case.name.split("_")[1], layouts(case)
        assert (not lhs.shape == rhs.shape == out.shape) == (kind == "broadcast")
        assert any(x.span > x.numel for x in (lhs, rhs, out)) == (kind in ("sliced", "stepped"))
        if kind != "broadcast":
            assert all(map(is_contiguous, (lhs, rhs, out))) == (kind == "contiguous")
    assert {len(layouts(case)[2].shape) for case in cases} == set(range(1, 17))
    assert {case.dtype for case in cases} == set(DTYPES)
    permuted = {tuple(map(is_contiguous, layouts(c))) for c in cases if "permuted" in c.name}
    assert len(permuted) == 4
    sizes = sorted(stored_bytes(case) for case in cases)
    assert 1e3 <= sizes[0] < 2e3 and 3e5 < sizes[200] < 2e6 and 2e8 < sizes[-1] <= 5e8


@pytest.mark.parametrize("op", OPS)
def test_every_op_can_be_drawn_within_its_bounds(load, op):
    extra = "reduce: mean" if "reduce" in op else ""
    cases = load(family(op, "count: 40, min_bytes: 500, max_bytes: 1 MB", extra)).cases
    assert len(cases) == 40
    assert all(500 <= stored_bytes(case) <= 1e6 for case in cases)


def test_seeds(load):
    first = load(family()).cases
    assert load(family(random="count: 10")).cases == first[:10]
    reseeded = load(family() + "seed: 7").cases
    assert reseeded == load(family(random="count: 40, seed: 7")).cases
    assert not {case.shape for case in first} & {case.shape for case in reseeded}


def test_draws_stay_the_same_from_release_to_release(load):
    case = load(family(dtypes=list(DTYPES)[:8])).cases[1]
    assert (case.name, case.dtype, layouts(case)[1].shape) == (
        "r_permuted_s0_001",
        "c64",
        (5, 69699),
    )


def test_a_case_reruns_alone_under_its_name_and_dtype(load):
    case = load(family()).cases[7]
    assert load(family(), keyword=case.name, dtypes=case.dtype).cases == (case,)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (family(extra="lhs: [4]"), "lhs: is drawn by `random`"),
        (family(random="cuont: 4"), "did you mean 'count'?"),
        (family(random="count: 4, min_bytes: 1 GB"), "at least twice min_bytes"),
        (family(random="count: 4, min_bytes: 1"), "sizes must be from 500"),
        (family("take", "count: 4, kinds: [broadcast]"), "random.kinds: for take, use"),
        (family("region", extra="fn: 'm:f', args: [[1]]"), "cannot draw the operands of region"),
    ],
)
def test_refusals(problems, text, expected):
    (line,) = problems(text)
    assert expected in line
