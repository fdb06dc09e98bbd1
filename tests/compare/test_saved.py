"""The rule for saved runs, on seeded runs whose cells move more than their intervals show."""

import polars as pl
import pytest

from orchestrator.compare import compare
from tests.results.synthetic import make_run

CASES = [f"mul_{n}" for n in range(20)]


def slowed(backends, factor, case=None, threads=None):
    def slowdown(cell):
        here = case in (None, cell["benchmark"]) and threads in (None, cell["threads"])
        return factor if here and cell["backend"] in backends else 1

    return slowdown


def regressions(old, new, threshold=0.05):
    found = (each.change.cell for each in compare(old, new, threshold).regressions)
    return {(cell.benchmark, cell.threads, cell.backend) for cell in found}


@pytest.mark.parametrize("backends", [["mine", "torch"], ["torch", "mine"], ["mine"]])
@pytest.mark.parametrize("drift", [0.6, 1, 1.3])
def test_one_threaded_cell_fails_wherever_its_backend_stands(backends, drift):
    old = make_run(CASES, backends=backends, noise=0.01)
    options = {"backends": backends, "noise": 0.01, "seed": 1, "drift": drift, "changed": ["mine"]}
    assert regressions(old, make_run(CASES, **options)) == set()
    new = make_run(CASES, slowdown=slowed(["mine"], 1.15, "mul_3", 2), **options)
    assert regressions(old, new) == {("mul_3", 2, "mine")}


def test_two_names_for_one_library_do_not_vouch_for_each_other():
    both = ["a", "b"]
    new = make_run(backends=both, changed=both, slowdown=slowed(both, 1.88))
    assert len(regressions(make_run(backends=both), new)) == 8


def test_a_backend_whose_digest_is_the_same_fails_as_a_whole_and_not_by_luck():
    old = make_run(CASES)
    assert len(regressions(old, make_run(CASES, slowdown=slowed(["torch"], 1.2)))) == 40
    outcome = compare(old, make_run(CASES, slowdown=slowed(["torch"], 1.4, "mul_3", 2)))
    assert {each.verdict for each in outcome.judgements} == {"same", "inconclusive"}


def test_a_users_backend_may_have_changed_behind_its_digest():
    new = make_run(CASES, backends=["mine"], slowdown=slowed(["mine"], 1.2, "mul_3", 1))
    assert regressions(make_run(CASES, backends=["mine"]), new) == {("mul_3", 1, "mine")}


def test_a_case_that_met_other_load_is_no_regression_and_hides_none():
    def disturbed(cell):
        return slowed(["torch", "rust"], 1.5, "mul_3")(cell) * slowed(["rust"], 1.1, "mul_4")(cell)

    new = make_run(CASES, changed=["rust"], slowdown=disturbed)
    assert {case for case, *_ in regressions(make_run(CASES), new)} == {"mul_4"}


def test_the_threshold_and_the_iqr_are_respected():
    old, new = make_run(), make_run(changed=["rust"], slowdown=slowed(["rust"], 1.15))
    assert regressions(old, new, 0.13) and not regressions(old, new, 0.16)
    assert not compare(new, old).failed
    new.results = new.results.with_columns(pl.col("iqr_ms") * 20)
    assert not regressions(old, new)
