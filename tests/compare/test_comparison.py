import polars as pl
import pytest

from orchestrator.compare import compare
from orchestrator.results import RunError, load, merge, save
from tests.results.synthetic import make_run


def slowed(backend, factor=1.3):
    return lambda cell: factor if cell["backend"] == backend else 1


def rust_becomes(**columns):
    return lambda cell: columns if (cell["backend"], cell["benchmark"]) == ("rust", "outer") else {}


def notes(outcome):
    return "\n".join(outcome.notes)


def test_identical_runs_pass_with_nothing_to_say():
    outcome = compare(make_run(), make_run())
    assert (outcome.failed, outcome.notes, len(outcome.judgements)) == (False, [], 4)


def test_a_slower_machine_is_no_regression():
    outcome = compare(make_run(), make_run(slowdown=lambda cell: 1.3))
    assert not outcome.failed
    assert "The baseline torch itself changed by +30%" in notes(outcome)


def test_a_faster_machine_hides_no_regression():
    new = make_run(slowdown=lambda cell: 0.6 * slowed("rust", 1.15)(cell))
    assert len(compare(make_run(), new).regressions) == 4


@pytest.mark.parametrize("status", ["wrong", "error", "timeout", "unsupported", "skipped"])
def test_a_cell_that_is_no_longer_ok_fails(status):
    new = make_run(override=rust_becomes(status=status, detail="why"))
    outcome = compare(make_run(), new)
    assert outcome.failed
    assert list(outcome.broken.values()) == [f"{status}: why"] * 2
    assert not compare(new, new).failed
    assert outcome.notes == []


def test_absent_cells_fail_only_if_the_run_was_cut_short():
    part = make_run(["outer"])
    outcome = compare(make_run(), part)
    assert not outcome.failed
    assert "Missing from the new run: 4 cells of torch, rust, in transposed" in notes(outcome)
    part.meta["complete"] = False
    assert len(compare(make_run(), part).broken) == 4


def test_other_machines_and_versions_are_said():
    new = make_run(cpu="Xeon")
    new.meta["versions"]["torch"] = "2.14.0"
    said = notes(compare(make_run(), new))
    assert "cpu AMD EPYC 9654, now Xeon" in said
    assert "torch 2.13.0, now 2.14.0" in said


def test_another_cache_state_is_said_only_of_cells_in_both_runs():
    cold = make_run()
    cold.results = cold.results.with_columns(cache=pl.lit("cold"))
    assert "cache states differ: warm, now cold" in notes(compare(make_run(), cold))
    with_gpu = merge([make_run(), make_run(device="cuda")])
    assert "cache states" not in notes(compare(with_gpu, make_run()))


def test_another_baseline_is_converted():
    old = make_run(backends=("torch", "numpy", "rust"))
    same = compare(old, make_run(backends=("numpy", "torch", "rust")))
    assert [each.change.slowdown for each in same.judgements] == pytest.approx([0] * 8)
    assert "baselines differ: torch, now numpy" in notes(same)
    worse = compare(old, make_run(backends=("mine", "torch", "rust"), slowdown=slowed("rust")))
    assert {(r.change.cell.backend, r.change.reference) for r in worse.regressions} == {
        ("rust", "torch")
    }


def test_a_lone_backend_is_judged_against_the_limit():
    old = make_run(backends=["mine"])
    assert not compare(old, old).failed
    outcome = compare(old, make_run(backends=["mine"], slowdown=slowed("mine")))
    assert {each.change.reference for each in outcome.regressions} == {"the limit"}


def test_a_redefined_case_is_not_compared():
    def redefined(cell):
        return {"case_key": "other"} if cell["benchmark"] == "outer" else {}

    outcome = compare(make_run(), make_run(override=redefined))
    assert {each.change.cell.benchmark for each in outcome.judgements} == {"transposed"}
    assert "definition differs: 4 cells" in notes(outcome)


@pytest.mark.parametrize(
    "new",
    [
        make_run(["other"]),
        make_run(device="cuda"),
        make_run(override=lambda cell: {"case_key": "other"}),
    ],
)
def test_nothing_in_common_is_an_error(new):
    with pytest.raises(RunError, match="nothing to compare"):
        compare(make_run(), new)


def test_repeated_cells_and_bad_thresholds_are_refused():
    with pytest.raises(RunError, match="more than once"):
        compare(merge([make_run(), make_run()]), make_run())
    for threshold in (-0.1, float("nan")):
        with pytest.raises(RunError, match="fraction"):
            compare(make_run(), make_run(), threshold)


def test_nine_column_files_can_be_compared(tmp_path):
    for name, factor in (("old", 1), ("new", 1.3)):
        results = make_run(slowdown=slowed("rust", factor)).results
        results.select(pl.nth(range(9))).write_csv(tmp_path / f"{name}.csv")
    outcome = compare(load(tmp_path / "old.csv"), load(tmp_path / "new.csv"))
    assert len(outcome.regressions) == 4
    assert "unchecked" in notes(outcome)


def test_names_stay_text_in_markdown_and_the_terminal(capsys):
    name = "a_b|<i>[red]*$x_$"
    outcome = compare(make_run([name]), make_run([name], slowdown=slowed("rust")))
    row = next(line for line in outcome.markdown().splitlines() if "a_b" in line)
    assert row.startswith(r"| a_b\|\<i\>\[red\]\*\$x\_\$ | f64 | CPU, 1 thread | rust |")
    assert "+30.0%" in row
    outcome.print()
    printed = capsys.readouterr().out
    assert name in printed
    assert printed.endswith("Failed: 2 regressions beyond 5% in 2 cells.\n")


def test_markdown_fits_a_pull_request_comment():
    cases = [f"{'long_name_' * 8}{n}" for n in range(400)]
    outcome = compare(make_run(cases), make_run(cases, slowdown=slowed("rust")))
    assert "and 700 more" in outcome.markdown()
    assert len(outcome.markdown()) < 65_536


def test_a_runs_own_report_is_not_overwritten(tmp_path):
    run = make_run()
    save(run, tmp_path)
    with pytest.raises(RunError, match="holds a run"):
        compare(run, run).write_report(tmp_path)
