from pathlib import Path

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
    assert (outcome.failed, outcome.notes, len(outcome.judgements)) == (False, [], 8)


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


def test_a_new_linux_is_no_new_machine():
    new = make_run()
    next(iter(new.meta["machines"].values())).update(kernel="7.0.0", memory=2**36 - 4096)
    assert compare(make_run(), new).notes == []
    assert merge([make_run(), new]).results["machine"].n_unique() == 1


def test_a_region_of_a_run_from_before_code_had_a_column_is_compared():
    old = make_run(override=lambda cell: {"op": "region", "code": None, "case_key": "with code"})
    new = make_run(override=lambda cell: {"op": "region"}, slowdown=slowed("rust"))
    assert len(compare(old, new).regressions) == 4


def test_a_released_run_is_compared():
    released = load(Path(__file__).parents[1] / "results/released/format-1")
    assert not compare(released, released).failed


def test_bad_thresholds_are_refused():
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


def test_a_file_of_one_backend_whose_rows_differ_in_shape_or_not_at_all(tmp_path):
    def written(name, *rows):
        lines = ["suite,benchmark,dtype,threads,shape,backend,median_ms,iqr_ms,status,notes"]
        lines += [f'small,solve,f64,unset,"{shape}",theirs,{ms},0.01,ok,' for shape, ms in rows]
        (tmp_path / name).write_text("\n".join(lines))
        return load(tmp_path / name)

    old = written("old.csv", ("2x2,rhs=1", 1), ("2x2,rhs=4", 3), ("2x2,rhs=4", 5))
    assert [each.verdict for each in compare(old, old).judgements] == ["same"] * 3
    (found,) = compare(old, written("new.csv", ("2x2,rhs=4", 4))).regressions
    assert (found.change.cell.benchmark, found.change.old_ms) == ("solve 2x2,rhs=4", 3)
    with pytest.raises(RunError, match="definition differs"):
        compare(written("a.csv", ("2x2", 1)), written("b.csv", ("4x4", 4)))


def test_names_stay_text_in_markdown_and_the_terminal(capsys):
    name = "a_b|<i>[red]*$x_$"
    outcome = compare(make_run([name]), make_run([name], slowdown=slowed("rust"), changed=["rust"]))
    row = next(
        line for line in outcome.markdown().splitlines() if "a_b" in line and "1 thread" in line
    )
    assert row.startswith(r"| a_b\|\<i\>\[red\]\*\$x\_\$ | f64 | CPU, 1 thread | rust |")
    assert "+30.0%" in row
    outcome.print()
    printed = capsys.readouterr().out
    assert name in printed
    assert printed.endswith("Failed: 2 regressions beyond 5% in 4 cells.\n")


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
