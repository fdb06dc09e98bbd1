import pytest
import torch

from runners.worker.backends import torch_eager
from runners.worker.checking import op_judge

BINS = "input: [17], dim: 0, index: {shape: [200000], pattern: zipf}, source: [200000]"
DUPLICATES = "input: [6, 4], dim: 0, index: {shape: [40], pattern: uniform}, source: [40, 4]"


def without(position, update):
    def lossy(input, dim, index, source, *rest, **options):
        keep = torch.arange(len(index)) != position
        update(input, dim, index[keep], source[keep], *rest, **options)

    return lossy


def reversed_order(update):
    return lambda input, dim, index, source, *rest, **options: update(
        input, dim, index.flip(0), source.flip(0), *rest, **options
    )


@pytest.mark.parametrize("dtype", ["f32", "f64", "c64", "i32"])
def test_any_order_of_accumulation_passes_and_one_lost_update_does_not(bench, dtype):
    bins = bench(f"op: scatter_add_, dtypes: [{dtype}], {BINS}")
    assert bins.problem(reversed_order(torch_eager.scatter_add_)) is None
    assert "expected" in bins.problem(without(123_456, torch_eager.scatter_add_))


@pytest.mark.parametrize(("reduce", "filling"), [("mean", "timed"), ("prod", "exact")])
def test_one_lost_update_shows_in_other_reductions(bench, reduce, filling):
    bins = bench(f"op: scatter_reduce_, reduce: {reduce}, {BINS}")
    assert bins.problem(reversed_order(torch_eager.scatter_reduce_), filling) is None
    assert bins.problem(without(99, torch_eager.scatter_reduce_), filling)


def test_exact_sums_in_bf16_show_lost_updates_however_they_are_rounded(bench):
    slot = bench(
        "op: index_add_, dtypes: [bf16], input: [1], dim: 0, index: [3000], source: [3000]"
    )

    def stepwise(input, dim, index, source):
        for value in source:
            input += value

    def once(input, dim, index, source):
        input.copy_(input.double() + source.double().sum())

    def half(input, dim, index, source):
        once(input, dim, index, source[::2])

    assert [slot.problem(f, k) for f in (stepwise, once) for k in ("timed", "exact")] == [None] * 4
    assert slot.problem(half, "exact")


@pytest.mark.parametrize("op", ["index_copy_", "index_copy"])
def test_any_duplicate_may_win_a_plain_write(bench, op):
    rows = bench(f"op: {op}, {DUPLICATES}")
    assert rows.problem(reversed_order(getattr(torch_eager, op))) is None
    assert rows.problem(getattr(torch_eager, op.replace("copy", "add")))


def test_a_value_meant_for_another_element_is_no_candidate(bench):
    def shifted(input, dim, index, source):
        input.index_copy_(dim, index, source.roll(1, 1))

    assert bench(f"op: index_copy_, {DUPLICATES}").problem(shifted)


@pytest.mark.parametrize(("dtype", "lower"), [("f64", torch.float32), ("c128", torch.complex64)])
def test_lower_precision_is_wrong(bench, dtype, lower):
    def sloppy(lhs, rhs, *, out):
        out.copy_(lhs.to(lower) * rhs.to(lower))

    assert bench(f"op: mul, dtypes: [{dtype}], lhs: [50], rhs: [50]").problem(sloppy)


def test_truncating_to_bf16_is_wrong(bench):
    def truncating(lhs, rhs, *, out):
        out.copy_(((lhs.float() * rhs.float()).view(torch.int32) & -65536).view(torch.float32))

    assert bench("op: mul, dtypes: [bf16], lhs: [50], rhs: [50]").problem(truncating)


def test_a_complex_product_may_differ_in_its_last_bit(bench):
    def nudged(lhs, rhs, *, out):
        parts = torch.view_as_real(torch.mul(lhs, rhs, out=out))
        parts.copy_(parts.nextafter(parts * 2))

    assert bench("op: mul, dtypes: [c64], lhs: [50], rhs: [50]").problem(nudged) is None


def test_the_message_names_the_element(bench):
    def forgetful(lhs, rhs, *, out):
        torch.mul(lhs[:2], rhs, out=out[:2])

    problem = bench("op: mul, lhs: [3, 4], rhs: [4]").problem(forgetful)
    assert problem.startswith("`out[2, 0]` was never written")


def test_an_in_place_write_beside_the_view_is_wrong(bench):
    def spilling(input, dim, index, source):
        input.index_copy_(dim, index, source)
        input.as_strided((1,), (1,), 1).zero_()

    column = "input: {shape: [5, 1], strides: [3, 1]}, dim: 0, index: [2], source: [2, 1]"
    assert "outside the view of `input`" in bench(f"op: index_copy_, {column}").problem(spilling)


def test_the_sampled_second_check_passes_the_right_and_fails_the_stale(bench, monkeypatch):
    monkeypatch.setattr(op_judge, "SAMPLE_PAST", 10)
    rows = bench("op: index_select, input: [50, 9], dim: 0, index: [20], out: {strides: [1, 21]}")
    assert rows.problem(torch.index_select) is None
    stale = rows.operands.arguments["out"].clone()
    assert rows.problem(torch.index_select, "special") is None
    assert rows.problem(lambda *_, out: out.copy_(stale), "special")


@pytest.mark.parametrize("reduce", ["sum", "prod"])
@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_repeated_calls_stay_among_normal_numbers(bench, reduce, dtype):
    rest = "input: [50], dim: 0, index: [100], source: [100]"
    arguments = bench(f"op: scatter_reduce_, dtypes: [{dtype}], reduce: {reduce}, {rest}").prepare()
    *positional, _ = arguments.values()
    for _ in range(3000):
        values = torch_eager.scatter_reduce_(*positional)
    assert values.isfinite().all()
    assert ((values == 0) | (values.abs() >= 0.5)).all()


def via(dtype, function):
    """`function` on its data rounded to a narrower dtype, with the result put back."""

    def narrowed(*arguments, **named):
        def rounded(value):
            data = isinstance(value, torch.Tensor) and value.dtype == arguments[0].dtype
            return value.to(dtype) if data else value

        target = named.pop("out", arguments[0])
        target.copy_(function(*map(rounded, arguments), **named))

    return narrowed


def via_half_parts(lhs, rhs, *, out):
    lhs, rhs = (torch.view_as_complex(torch.view_as_real(t).half().float()) for t in (lhs, rhs))
    torch.mul(lhs, rhs, out=out)


def flushing(lhs, rhs, *, out):
    torch.mul(lhs, rhs, out=out)
    out.mul_(out.abs().nan_to_num(1) >= torch.finfo(out.dtype).tiny)


def rounding_each_update(input, dim, index, source):
    for at, value in zip(index, source, strict=True):
        input[at] += value


def losing_nan(input, dim, index, source, reduce, **options):
    source = source.where(source == source, -torch.inf)
    input.scatter_reduce_(dim, index, source, reduce, **options)


SUM = "input: [300], dim: 0, index: [900], source: [900]"
I32 = "index: {shape: [90], dtype: i32}"
SHORTCUTS = {
    "an f32 sum in f16": (f"op: scatter_add_, {SUM}", via(torch.half, torch.scatter_add)),
    "an f64 sum in f32": (
        f"op: index_add_, dtypes: [f64], {SUM}",
        via(torch.float, torch.index_add),
    ),
    "a sum that drops what is tiny": (
        f"op: index_add_, {SUM}",
        lambda x, dim, index, source: x.index_add_(dim, index, source * ~(source.abs() < 1e-30)),
    ),
    "a sum of whole numbers": (f"op: index_add_, {SUM}", via(torch.long, torch.index_add)),
    "a product in bf16": (
        f"op: scatter_reduce_, reduce: prod, {SUM}",
        via(torch.bfloat16, torch.scatter_reduce),
    ),
    "a bf16 sum that rounds each update": (
        "op: scatter_add_, dtypes: [bf16], input: [40], dim: 0, index: [20000], source: [20000]",
        rounding_each_update,
    ),
    "i64 in 32 bits": (
        f"op: gather, dtypes: [i64], input: [99], dim: 0, {I32}",
        via(torch.int, torch.gather),
    ),
    "i64 in f64": (
        f"op: gather, dtypes: [i64], input: [99], dim: 0, {I32}",
        via(torch.double, torch.gather),
    ),
    "bf16 in f16's range": (
        f"op: gather, dtypes: [bf16], input: [99], dim: 0, {I32}",
        via(torch.half, torch.gather),
    ),
    "c64 in f16": ("op: mul, dtypes: [c64], lhs: [50], rhs: [50]", via_half_parts),
    "no subnormals": ("op: mul, lhs: [500], rhs: [500]", flushing),
    "no negative zero": (
        "op: take, input: [500], index: [500]",
        lambda input, index, *, out: torch.add(input[index], 0.0, out=out),
    ),
    "no negative index in take": (
        "op: take, input: [9], index: [1]",
        lambda input, index, *, out: torch.take(input, index.abs(), out=out),
    ),
    "no negative index in index_put_": (
        "op: index_put_, input: [9, 50], indices: [[40], [40]], source: [40]",
        lambda x, at, source, _: x.index_put_((at[0], at[1].clamp(min=0)), source),
    ),
    "amax without NaN": (f"op: scatter_reduce_, reduce: amax, {SUM}", losing_nan),
    "a sum without NaN": (f"op: scatter_reduce_, reduce: sum, {SUM}", losing_nan),
}


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_shortcut_that_easy_data_would_hide_is_wrong(bench, name):
    entry, function = SHORTCUTS[name]
    assert bench(entry).problems(function)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64", "c64"])
@pytest.mark.parametrize("bins", [1, 300])
def test_another_order_or_more_accuracy_passes_every_filling(bench, dtype, bins):
    sums = bench(
        f"op: scatter_add_, dtypes: [{dtype}], input: [{bins}], dim: 0, source: [3000], "
        "index: {shape: [3000], pattern: zipf}"
    )
    wide = torch.complex128 if dtype == "c64" else torch.float64
    assert sums.problems(reversed_order(torch_eager.scatter_add_)) == []
    assert sums.problems(via(wide, torch.scatter_add)) == []
