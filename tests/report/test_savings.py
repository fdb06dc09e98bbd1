"""The report's opening, for cases with `calls`."""

import polars as pl

from orchestrator.report import write_report
from orchestrator.report.cells import labelled
from orchestrator.report.savings import BEST, programs
from orchestrator.report.terminal import print_summary
from tests.results.synthetic import make_run

CALLS = {"often": 10, "<b>once</b>": None, "broken": 5}
TIMES = {
    "often": {"torch": 4.0, "rust": 2.0, "numpy": 8.0},
    "<b>once</b>": {"torch": 20.0, "numpy": 0.5},
    "broken": {"rust": 1.0},
}


def program_run(verdict="faster", **options):
    def cell(row):
        timed = row["backend"] in TIMES[row["benchmark"]]
        return {"calls": CALLS[row["benchmark"]], "status": "ok" if timed else "wrong"}

    run = make_run(CALLS, threads=[1], backends=[*TIMES["often"]], override=cell, **options)
    times = [TIMES[a].get(b) for a, b in run.results.select("benchmark", "backend").rows()]
    run.results = run.results.with_columns(
        median_ms=pl.Series(times), limit_ms=1.0, verdict=pl.lit(verdict)
    )
    return run


def test_savings_weigh_each_case_by_its_calls_and_count_no_wrong_result():
    (program,) = programs(labelled(program_run()))
    assert [(cost.case, cost.calls) for cost in program.costs] == [
        ("often", 10),
        ("<b>once</b>", 1),
    ]
    assert program.uncounted == ["broken"]
    assert [tuple(vars(total).values()) for total in program.totals] == [
        ("torch", 2, 60, 0, 49),
        ("numpy", 2, 80.5, -20.5, 70),
        ("rust", 1, 40, 20, 29),
        (BEST, 2, 20.5, 39.5, 10),
    ]


def test_an_unsure_win_is_not_picked_as_the_best():
    (program,) = programs(labelled(program_run("inconclusive")))
    assert [cost.fastest for cost in program.costs] == ["torch", "torch"]
    assert BEST not in [total.backend for total in program.totals]


def test_a_case_in_two_dtypes_is_not_counted_twice():
    found = programs(labelled(program_run(dtypes=("f32", "f64"))))
    assert [(program.panel[-3:], program.ms) for program in found] == [("f32", 60), ("f64", 60)]


def test_the_page_and_the_terminal_open_with_it_only_given_calls(tmp_path, capsys):
    page = write_report(program_run(), tmp_path).read_text("utf-8")
    assert page.index('id="program"') < page.index('id="headline"')
    assert "39.5 ms" in page and "<b>once" not in page
    print_summary(program_run())
    said = capsys.readouterr().out
    assert said.startswith("\nWhere the program's time goes") and "20.0 ms (33%)" in said
    assert programs(labelled(make_run())) == []
