"""What goes into the report, without a browser."""

import fnmatch
import shlex

import polars as pl
import pytest

from orchestrator.report import write_report
from orchestrator.report.cells import labelled
from orchestrator.report.contrast import between_settings
from orchestrator.report.headline import headlines
from orchestrator.report.palette import palette
from orchestrator.report.table import MOST_SAMPLES, rerun, table_data
from orchestrator.report.terminal import print_summary
from orchestrator.report.units import significant, size
from orchestrator.results import load, merge
from tests.results.synthetic import make_run


@pytest.mark.parametrize(
    ("second", "settings"),
    [
        (make_run(threads=[4]), {""}),
        (make_run(["other"]), {""}),
        (make_run(cpu="Xeon"), {"AMD EPYC 9654", "Xeon"}),
        (make_run(), {"a", "b"}),
        (make_run(["other"], backends=("rust", "torch")), {"a", "b"}),
        (make_run(threads=[4], override=lambda cell: {"case_key": "other"}), {"a", "b"}),
    ],
)
def test_merged_runs_join_only_where_they_complement_each_other(second, settings):
    assert set(labelled(merge([make_run(), second], ["a", "b"]))["setting"]) == settings


def test_cpu_and_gpu_are_never_set_against_each_other():
    cells = labelled(merge([make_run(threads=[1]), make_run(threads=[1], device="cuda", cpu="X")]))
    assert between_settings(cells) is None
    assert [headline.standings[0].shared for headline in headlines(cells)] == [2, 2]


def test_machines_are_not_ratioed_on_cases_that_differ():
    def redefined(cell):
        return {"case_key": "other"} if cell["benchmark"] == "outer" else {}

    contrast = between_settings(
        labelled(merge([make_run(), make_run(cpu="X", override=redefined)]))
    )
    assert set(contrast.points["benchmark"]) == {"transposed"}
    assert "4 cells" in contrast.notes[0]


def test_a_backend_with_few_cells_does_not_take_the_tile():
    def narrow(cell):
        return (
            {"status": "unsupported"} if cell["backend"] == "x" and cell["benchmark"] != "a" else {}
        )

    run = make_run(
        "abc",
        backends=("torch", "rust", "x"),
        override=narrow,
        slowdown=lambda cell: 0.01 if cell["backend"] == "x" else 1,
    )
    headline = headlines(labelled(run))[0]
    assert (headline.standings[0].backend, headline.winner.backend) == ("x", "rust")


def test_a_baseline_that_stays_ahead_is_the_winner():
    run = make_run(slowdown=lambda cell: 100 if cell["backend"] == "rust" else 1)
    headline = headlines(labelled(run))[0]
    winner = headline.winner
    assert (winner.backend, winner.over, +winner.verdicts) == ("torch", "rust", {"faster": 2})
    assert winner.speedup == pytest.approx(1 / headline.standings[1].speedup)


def test_a_backend_keeps_its_colour_and_shares_it_with_none():
    assert palette(["rust"])["rust"] == palette(["mine", "torch", "rust"])["rust"]
    looks = palette(["torch", "rust", *"abcdefghijk"])
    assert len({look.colour for look in looks.values()}) == 13


def test_the_rerun_command_matches_only_its_case():
    run = make_run(["a[1]* $(x)"])
    words = shlex.split(rerun(run.results.row(0, named=True), run.meta))
    assert fnmatch.filter(["a[1]* $(x)", "a1 $(x)"], words[words.index("-k") + 1]) == ["a[1]* $(x)"]


def test_the_full_suite_is_under_three_megabytes(tmp_path):
    cases = [f"bin_batched_outer_product_noncompact_j16_k16_o64_t{n}" for n in range(24)]
    backends = ("torch", "numpy", "strided-kernel", "rust", "mine")
    run = make_run(cases, dtypes=("f64", "c64", "c128"), backends=backends)
    run.samples = pl.concat([run.samples] * 30)
    table = table_data(run, labelled(run))
    first = dict(zip(table["columns"], table["rows"][0], strict=True))
    assert (len(first["samples"]), first["sample_count"]) == (MOST_SAMPLES, 240)
    page = write_report(run, tmp_path).read_bytes()
    assert len(page) < 3_000_000
    assert b"Not drawn" not in page


def test_rows_from_a_csv_are_called_unchecked(tmp_path, capsys):
    nine = make_run().results.select(pl.nth(range(9)))
    pl.concat([nine, nine]).write_csv(tmp_path / "theirs.csv")
    run = merge([make_run(), load(tmp_path / "theirs.csv")])
    assert "Unchecked: 16 cells" in write_report(run, tmp_path).read_text("utf-8")
    print_summary(run)
    assert "Unchecked: 16 cells" in capsys.readouterr().out


def test_the_summary_has_standings_and_causes_as_plain_text(capsys):
    def broken(cell):
        return (
            {"status": "error", "detail": "[/bold] \x1b[2J"} if cell["backend"] == "[red]" else {}
        )

    run = make_run(["x"], threads=[1], backends=("torch", "rust", "[red]"), override=broken)
    run.meta["complete"] = False
    print_summary(run)
    printed = capsys.readouterr().out
    rust = next(line for line in printed.splitlines() if line.startswith("rust"))
    assert significant(run.results.filter(backend="rust")["speedup"].item()) in rust
    assert "error: [red] on x f64 (CPU, 1 thread): [/bold]  [2J" in printed
    assert "--resume" in printed


def test_the_summary_gives_one_line_to_what_a_backend_does_not_support(capsys):
    def lacking(cell):
        return {"status": "unsupported", "detail": f"no {cell['benchmark']}"}

    print_summary(make_run(backends=["mine"], override=lacking))
    printed = capsys.readouterr().out.strip()
    assert printed == "mine: 4 cells unsupported: no outer (and 1 other cause)"


def test_a_hopeless_cell_is_drawn_at_the_edge_and_keeps_its_figure(tmp_path):
    run = make_run(["x"], threads=[1], slowdown=lambda c: 1000 if c["backend"] == "rust" else 1)
    page = write_report(run, tmp_path).read_text("utf-8")
    chart = page.partition('id="speedups"')[2].partition("</section>")[0]
    assert "≤0.1" in chart
    assert significant(run.results["speedup"][1]) in chart


def test_units():
    values = (0, 0.001234, 0.9996, 12.34, 12345)
    assert [significant(v) for v in values] == ["0", "0.00123", "1.00", "12.3", "12300"]
    assert [size(n) for n in (0, 1000, 1536, 2**30)] == ["0 B", "1000 B", "1.5 KiB", "1 GiB"]
