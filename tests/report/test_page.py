"""The report in a real browser."""

import math
import re
import shlex
from statistics import geometric_mean

import polars as pl
import pytest

from orchestrator.compare import compare
from orchestrator.report import write_report
from orchestrator.results import Run, load, merge, save
from tests.results.synthetic import make_run

LONG = "bin_batched_outer_product_noncompact_single_outer_group_j1024_k1024_o1_t1"
CASES = [LONG, "index_rows", "size@4096", "size@262144", "size@134217728"]
# The page rounds to three significant digits.
ROUNDING = 0.006
BLANK = -1


def troubled(cell):
    return {
        ("numpy", "index_rows"): {"status": "wrong", "detail": "3 elements differ"},
        ("rust", LONG): {"flags": "page faults: it allocates; preallocate"},
    }.get((cell["backend"], cell["benchmark"]), {})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    backends = ("torch", "numpy", "rust")
    run = make_run(CASES, dtypes=("f64", "c64"), backends=backends, noise=0.1, override=troubled)
    save(run, directory)
    write_report(load(directory), directory)
    return directory


@pytest.fixture
def page(visit, directory):
    return visit(directory / "report.html")


@pytest.fixture
def results(directory):
    return pl.read_parquet(directory / "results.parquet")


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def numbers(page, selector):
    found = (re.match(r"[\d.]+", text) for text in texts(page, selector))
    return [float(match[0]) if match else BLANK for match in found]


def sections(page):
    return page.eval_on_selector_all("main > section", "all => all.map(section => section.id)")


def test_failures_come_first_with_their_cause(page):
    assert sections(page) == [
        *("problems", "headline", "speedups", "limits", "scaling", "sizes", "cells", "setup")
    ]
    shown = page.inner_text("#problems")
    for part in ("4 cells failed", "3 elements differ", "index_rows", "it allocates; preallocate"):
        assert part in shown


def test_the_table_has_the_numbers_of_the_parquet_file(page, results):
    results = results.with_columns(pl.col(pl.Float64).fill_null(BLANK))
    assert texts(page, "td.benchmark") == results["benchmark"].to_list()
    for column in ("median_ms", "gb_per_s"):
        assert numbers(page, f"td.{column}") == pytest.approx(list(results[column]), rel=ROUNDING)
    assert numbers(page, "td.pct_of_limit") == pytest.approx(list(results["pct_of_limit"]), abs=0.5)
    page.select_option("[name=backend]:is(select)", "rust")
    expected = list(results.filter(backend="rust")["speedup"])
    assert numbers(page, "#cells td.speedup") == pytest.approx(expected, rel=ROUNDING)


@pytest.mark.parametrize(("backend", "cells"), [("rust", 10), ("numpy", 8)])
def test_the_headline_is_over_the_cells_shared_with_the_baseline(page, results, backend, cells):
    own = results.filter(backend=backend, threads=2, status="ok")
    row = f'[data-panel="CPU, 2 threads"] [data-backend={backend}]'
    expected = [geometric_mean(own["speedup"]), own["speedup"].max(), own["speedup"].min()]
    assert numbers(page, f"{row} :is(.speedup, .extreme)") == pytest.approx(expected, rel=ROUNDING)
    assert numbers(page, f"{row} .shared") == [cells]
    assert numbers(page, f"{row} .share") == [round(own["pct_of_limit"].median())]
    assert f"{own.filter(verdict='faster').height} won" in page.inner_text(row)


def test_each_dot_is_beside_its_name_at_its_value_on_a_log_axis(page, results):
    figure = page.locator("#speedups figure").first
    centres = """all => all.map(each => {
        const box = each.getBoundingClientRect();
        return [box.x + box.width / 2, box.y + box.height / 2];
    })"""
    dots = figure.locator(':is(path, use)[style*="fill: #d55e00"]').evaluate_all(centres)
    names = figure.locator("li").evaluate_all(centres)
    one, two = (
        figure.get_by_text(f"{n}\N{MULTIPLICATION SIGN}", exact=True).evaluate_all(centres)[0][0]
        for n in (1, 2)
    )
    own = results.filter(backend="rust", threads=1)
    assert texts(figure, "li") == [f"{b} {d}" for b, d in own.select("benchmark", "dtype").rows()]
    expected = [one + (two - one) * math.log2(speedup) for speedup in own["speedup"]]
    assert [x for x, _ in dots] == pytest.approx(expected, abs=2)
    assert [y for _, y in dots] == pytest.approx([y for _, y in names], abs=6)


def test_the_heat_map_has_the_shares_of_the_limit(page, results):
    expected = [
        status if share is None else f"{share:.0f}%"
        for status, share in results.filter(threads=1).select("status", "pct_of_limit").rows()
    ]
    assert texts(page.locator("#limits figure").first, "svg text") == expected


def test_scaling_has_a_chart_for_each_case_with_efficiencies(page, results):
    assert page.locator("#scaling svg").count() == 1 + 10
    one, two = results.filter(benchmark=LONG, dtype="f64", backend="rust")["median_ms"]
    chart = page.locator("#scaling figure", has_text=f"{LONG} f64")
    assert chart.locator("[title=rust]").inner_text().endswith(f"{50 * one / two:.0f}%")
    assert chart.locator("[title=limit]").count() == 1


def test_a_size_sweep_marks_the_caches(page):
    assert page.locator("#sizes svg").count() == 4
    assert {"L1d", "L2", "L3"} <= set(texts(page.locator("#sizes svg").last, "text"))


def test_sorting_keeps_untimed_cells_last(page, results):
    times = sorted(results["median_ms"].drop_nulls())
    for expected in (times, times[::-1]):
        page.click("button[name=median_ms]")
        assert numbers(page, "td.median_ms") == pytest.approx(
            [*expected, *[BLANK] * 4], rel=ROUNDING
        )


def test_filters_combine(page, results):
    chosen = {"device": "cpu", "op": "mul", "dtype": "c64", "threads": 2, "backend": "rust"}
    for column, value in chosen.items():
        page.select_option(f"select[name={column}]", str(value))
        results = results.filter(**{column: value})
        assert texts(page, "td.benchmark") == results["benchmark"].to_list()
    page.fill("input[name=text]", "SIZE 262")
    assert texts(page, "td.benchmark") == ["size@262144"]


def test_a_row_opens_to_its_details(page, results, directory):
    cell = results.row(2, named=True)
    page.locator("tr.cell").nth(2).click()
    assert page.inner_text("dd.operands") == cell["operands"]
    assert page.inner_text("dd.bytes") == f"{cell['bytes']:,} bytes"
    samples = pl.read_parquet(directory / "samples.parquet").filter(
        benchmark=LONG, dtype="f64", threads=1, backend="rust"
    )
    listed = page.inner_text("dd.samples small").partition(": ")[2].split()
    assert list(map(float, listed)) == pytest.approx(list(samples["ms"]), rel=0.001)
    assert shlex.split(page.inner_text("dd.rerun")) == [
        *("orchestrate", "my suite.yaml", "-k", LONG, "--dtypes", "f64", "--devices", "cpu"),
        *("--threads", "1", "--backends", "torch,rust"),
    ]
    page.locator("tr.cell").nth(2).press("Enter")
    assert page.locator(".opened").count() == 0


@pytest.mark.parametrize("width", [360, 420, 900, 1100, 1400])
def test_nothing_overflows_and_names_are_whole(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.locator("tr.cell").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == width
    name = page.locator("#speedups li span").first
    assert name.inner_text() == f"{LONG} f64"
    assert name.bounding_box()["height"] <= 30


def test_names_and_messages_stay_text(visit, tmp_path):
    name = "</script><script>alert(1)</script><img src=x> $x_$ {{ 1 }} &amp; <!--"
    texts_in = dict.fromkeys(("detail", "flags", "operands", "shape", "family"), name)
    run = make_run(
        [f"{name}@{size}" for size in (2**12, 2**16, 2**20)],
        backends=("torch", name, "broken"),
        cpu=name,
        override=lambda cell: (
            texts_in | {"status": "error" if cell["backend"] == "broken" else "ok"}
        ),
    )
    run.meta["config"]["name"] = name
    page = visit(write_report(run, tmp_path))
    page.locator("tr.cell").nth(1).click()
    for selector in ("h1", ".opened", *(f"#{section}" for section in sections(page))):
        assert name in page.text_content(selector)
    assert page.locator("img").count() == 0


def failing(cell):
    return {"status": "error", "detail": "no module"}


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (make_run(["x"], threads=[1], backends=["torch"]), "headline limits cells setup"),
        (make_run(override=failing), "problems cells setup"),
        (make_run(threads=[1], device="cuda"), "headline speedups limits cells setup"),
        (Run(pl.DataFrame(), pl.DataFrame(), {}), "setup"),
    ],
    ids=["one cell", "all failed", "gpu", "empty"],
)
def test_sections_without_data_are_absent(visit, tmp_path, run, expected):
    assert sections(visit(write_report(run, tmp_path))) == expected.split()


def test_a_region_shows_its_temporaries(visit, tmp_path):
    counts = {"bytes": 1024, "naive_bytes": 2048, "unfused_bytes": 5120, "temp_bytes": 2**20}
    run = make_run(
        ["gnn"], override=lambda cell: counts | {"temp_bytes_no_reuse": 3 * 2**20, "op": "region"}
    )
    shown = texts(visit(write_report(run, tmp_path)), "#regions td")
    assert shown == ["gnn", "f64", "torch, rust", "1 KiB", "2 KiB", "5 KiB", "1 MiB", "3 MiB"]


def test_machine_against_machine(visit, tmp_path):
    merged = merge([make_run(cpu="Zen"), make_run(cpu="Xeon", slowdown=lambda cell: 2)])
    page = visit(write_report(merged, tmp_path))
    assert page.inner_text("#contrast h2") == "Machine against machine"
    assert numbers(page, "#contrast td:nth-child(4)") == [0.5] * 4
    page.select_option("select[name=setting]", "Xeon")
    page.locator("tr.cell").first.click()
    assert page.locator("tr.cell").count() == 8
    assert page.locator(".strip i").count() == 8


def test_old_against_new(visit, tmp_path):
    new = make_run(changed=["rust"], slowdown=lambda cell: 1.25 if cell["backend"] == "rust" else 1)
    page = visit(compare(make_run(), new).write_report(tmp_path))
    assert sections(page)[0] == "contrast"
    assert page.inner_text("#contrast .failure") == "Failed: 4 regressions beyond 5% in 8 cells."
    assert texts(page, "#contrast svg text").count("0.800\N{MULTIPLICATION SIGN}") == 4
    assert texts(page, "select[name=setting] option") == ["all", "new", "old"]


def test_five_thousand_cells_stay_usable(visit, tmp_path):
    backends = ("torch", "numpy", "strided-kernel", "rust", "mine")
    run = make_run([f"case_{n}" for n in range(500)], backends=backends)
    page = visit(write_report(run, tmp_path))
    assert page.locator("tr.cell").count() == 1000
    assert "Not drawn, to keep the page quick: 404 more charts" in page.inner_text("#scaling")
    assert page.locator("#speedups figure:first-child li").count() == 500
    page.click("#more")
    assert page.locator("tr.cell").count() == 2000
    page.fill("input[name=text]", "case_499")
    assert page.locator("tr.cell").count() == 10
