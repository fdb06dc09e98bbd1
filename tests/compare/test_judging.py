"""The gate's error rates, on seeded runs whose cells move more than their intervals show."""

import polars as pl
import pytest

from orchestrator.compare import compare
from tests.results.synthetic import make_run

CASES = [f"{op}_{n}" for op in ("mul", "index") for n in range(6)]


def suite(seed, slower=lambda cell: False, factor=1.15, noise=0.015, **options):
    """288 cells. A ratio's change is four times `noise` in variance: 3% by default."""
    return make_run(
        CASES,
        dtypes=("f32", "f64", "c64", "c128"),
        backends=("torch", "numpy", "rust"),
        seed=seed,
        noise=noise,
        slowdown=lambda cell: factor if cell["backend"] == "rust" and slower(cell) else 1,
        **options,
    )


def one_cell(cell):
    return (cell["benchmark"], cell["dtype"], cell["threads"]) == ("mul_1", "f64", 1)


@pytest.mark.parametrize("noise", [0.005, 0.015, 0.04])
def test_ten_compares_of_unchanged_code_pass(noise):
    outcomes = [
        compare(suite(seed, noise=noise), suite(seed + 10, noise=noise)) for seed in range(10)
    ]
    assert not any(outcome.failed for outcome in outcomes)


@pytest.mark.parametrize(
    ("slower", "noise"),
    [
        (lambda cell: True, 0.04),
        (lambda cell: cell["threads"] == 2, 0.025),
        (lambda cell: cell["op"] == "mul", 0.025),
        (lambda cell: cell["dtype"] == "c64", 0.02),
        (lambda cell: cell["benchmark"] == "mul_1", 0.0125),
        (one_cell, 0.0075),
    ],
    ids=["backend", "threads", "op", "dtype", "case", "cell"],
)
def test_fifteen_percent_is_caught_where_it_happened(slower, noise):
    for seed in range(3):
        new = suite(seed + 10, slower, noise=noise)
        found = {each.change.cell for each in compare(suite(seed, noise=noise), new).regressions}
        rust = new.results.filter(backend="rust").iter_rows(named=True)
        truth = {
            (c["benchmark"], c["dtype"], "cpu", c["threads"], "rust") for c in rust if slower(c)
        }
        assert len(found & truth) > len(truth) / 2
        assert len(found - truth) <= len(truth) / 10


def test_fifteen_percent_is_caught_in_a_run_of_one_case():
    def run(factor):
        return make_run(["x"], threads=[1], slowdown=lambda c: factor ** (c["backend"] == "rust"))

    assert compare(run(1), run(1.15)).failed


def test_the_threshold_is_respected():
    old, new = suite(0, noise=0), suite(1, lambda cell: True, noise=0)
    assert compare(old, new, 0.14).failed
    assert not compare(old, new, 0.16).failed


def test_an_improvement_passes_and_hides_no_regression():
    def mixed(cell):
        return 1 if cell["backend"] != "rust" else 1.15 if cell["benchmark"] == "index_1" else 0.5

    old = make_run(CASES, dtypes=("f32", "f64"))
    assert not compare(suite(0), suite(1, lambda cell: True, 0.5)).failed
    outcome = compare(old, make_run(CASES, dtypes=("f32", "f64"), slowdown=mixed))
    assert {each.change.cell.benchmark for each in outcome.regressions} == {"index_1"}
    assert {each.verdict for each in outcome.judgements} == {"regression", "improvement"}


def test_wide_intervals_or_a_flag_make_a_cell_inconclusive():
    old = suite(0, noise=0)
    wide, flagged = suite(1, one_cell, noise=0), suite(1, one_cell, noise=0)
    assert compare(old, wide).failed
    wide.results = wide.results.with_columns(pl.col("speedup_low") / 1.3)
    flagged.results = flagged.results.with_columns(flags=pl.lit("other load"))
    for new in (wide, flagged):
        assert {each.verdict for each in compare(old, new).judgements} == {"same", "inconclusive"}


def test_a_lucky_baseline_in_one_cell_is_no_regression():
    lucky = make_run(
        CASES, slowdown=lambda c: 0.7 if c["backend"] == "torch" and one_cell(c) else 1
    )
    outcome = compare(make_run(CASES), lucky)
    assert not outcome.failed
    assert "the baseline or the limit moved here" in outcome.markdown()


def test_outliers_on_the_faster_side_raise_the_bar_for_a_lone_cell():
    def outliers(cell):
        if cell["backend"] == "rust" and one_cell(cell):
            return 1.12
        lucky = (cell["backend"], cell["benchmark"][-1], cell["dtype"]) == ("numpy", "2", "c64")
        return 0.85 if lucky else 1

    options = {"dtypes": ("f32", "f64", "c64", "c128"), "backends": ("torch", "numpy", "rust")}
    old = make_run(CASES, **options)
    assert compare(old, suite(1, one_cell, 1.12, noise=0)).failed
    assert not compare(old, make_run(CASES, slowdown=outliers, **options)).failed


def test_a_threaded_cell_needs_more_unless_its_case_moved_at_another_count():
    def case(cell):
        return (cell["backend"], cell["benchmark"], cell["dtype"]) == ("rust", CASES[0], "f32")

    def threaded(cell):
        return case(cell) and cell["threads"] == 2

    def regressions(chosen, factor):
        options = {"dtypes": ("f32", "f64"), "threads": (1, 2), "backends": ("torch", "rust")}
        new = make_run(CASES, slowdown=lambda cell: factor if chosen(cell) else 1, **options)
        return len(compare(make_run(CASES, **options), new).regressions)

    assert regressions(threaded, 1.3) == 0
    assert regressions(threaded, 1.7) == 1
    assert regressions(case, 1.3) == 2
