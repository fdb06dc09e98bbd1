import csv
import io

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from orchestrator.compare import compare
from orchestrator.results import RunError, load, merge
from orchestrator.results.csv_file import csv_text
from tests.results.synthetic import make_run

HEADER = "suite,benchmark,dtype,threads,shape,backend,median_ms,iqr_ms,status\n"
CRATE = "mul,outer,f64,1,64x64,strided-kernel,1200.5,0.25,ok\n"
TORCH = "mul,outer,f64,1,64x64,pytorch-cpu,2401.0,0.5,ok\n"
CLEAN = HEADER + CRATE + TORCH


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(text, encoding="utf-8"):
        path = tmp_path_factory.mktemp("csv") / "theirs.csv"
        path.write_bytes(text.encode(encoding))
        return load(path)

    return read


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.text("=+-@'\",;#\t\r\n aé", min_size=1).filter(str.strip))
@example("=HYPERLINK(1)")
@example("'=1")
def test_text_is_never_a_formula_and_comes_back_the_same(read, text):
    texts = {"suite": text, "benchmark": text, "detail": text}
    results = make_run(["x"], threads=[1], override=lambda cell: texts).results
    written = csv_text(results)
    for row in csv.reader(io.StringIO(written, newline="")):
        assert not any(field.startswith(tuple("=+-@\t\r")) for field in row)
    assert_frame_equal(read(written).results, results, check_exact=True)


def test_nine_columns_are_unchecked_and_ratioed_to_pytorch(read):
    rows = read(CLEAN).results
    assert rows.select("speedup", "verdict", "checked", "baseline", "speedup_low").rows() == [
        (2.0, "faster", False, "pytorch-cpu", pytest.approx(1.9997, abs=1e-4)),
        (1.0, None, False, "pytorch-cpu", 1.0),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("1200.5", '"1,200.5"'),
        CLEAN.replace(",1,", ",1.0,").replace("ok", "OK"),
        "   Compiling strided-kernel\n\n" + CLEAN + ",,,,,,,,\n\n",
        HEADER + CRATE + HEADER + TORCH,
        HEADER.upper() + CRATE + "# rerun\n" + TORCH,
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    ],
)
def test_a_file_as_people_save_it(read, text):
    assert_frame_equal(read(text).results, read(CLEAN).results)


def test_a_wide_iqr_leaves_a_small_ratio_open_and_not_a_large_one(read):
    wide = HEADER + CRATE.replace("0.25", "2000") + TORCH
    assert read(wide).results["verdict"][0] == "inconclusive"
    assert read(wide.replace("2401.0", "259308")).results["verdict"][0] == "faster"


def test_a_time_of_zero_is_no_time_and_costs_no_other_row(read, tmp_path):
    run = read(CLEAN + (CRATE.replace("1200.5", "0.0") + TORCH).replace("outer", "view"))
    assert run.results["speedup"].to_list() == [2, 1, None, 1]
    outcome = compare(run, run)
    assert len(outcome.judgements) == 3 and not outcome.failed
    assert "too quick" in outcome.write_report(tmp_path).read_text()


def test_failures_and_unset_threads(read):
    failed = 'mul,outer,f64,unset,,pytorch-cpu,,,"error: no memory, sorry"\n'
    rows = read(HEADER + CRATE.replace(",1,", ",unset,") + failed).results
    assert rows.select("threads", "status", "detail", "speedup").rows() == [
        (None, "ok", None, None),
        (None, "error", "no memory, sorry", None),
    ]


def test_repeats_and_shapes_meet_their_own_baseline(read):
    larger = TORCH.replace("64x64", "8x8").replace("2401.0", "7")
    again = CRATE + TORCH.replace("2401.0", "1200.5")
    rows = read(HEADER + larger + CRATE + TORCH + again).results
    assert rows.filter(backend="strided-kernel")["speedup"].to_list() == [2.0, 1.0]


def test_a_gpu_row_is_not_ratioed_to_a_cpu_row(read):
    rows = read(HEADER + CRATE + TORCH.replace("-cpu", "-cuda")).results
    assert rows.select("device", "speedup").rows() == [("cpu", None), ("cuda", None)]


def test_two_files_of_one_backend_each_are_paired(read):
    merged = merge([read(HEADER + CRATE), read(HEADER + TORCH)])
    assert merged.results["speedup"].to_list() == [2.0, 1.0]


def test_other_columns_are_kept(read):
    rows = read(HEADER.replace("\n", ",notes\n") + CRATE.replace("\n", ",cached\n")).results
    assert rows["notes"].to_list() == ["cached"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no rows"),
        (CLEAN.replace("iqr_ms", "spread"), "line 1: add the columns iqr_ms"),
        ("case,variant,threads,median_ns\na,raw,1,7\n", "line 1: add the columns suite, benchmark"),
        (CLEAN.replace("backend", "library"), "line 1: add the columns backend.$"),
        (CLEAN.replace("2401.0", "fast"), "line 3: median_ms is 'fast'"),
        (CLEAN.replace("2401.0", "-1"), "line 3: median_ms is '-1'"),
        (CLEAN.replace("2401.0", ""), "line 3: an ok row needs a median_ms"),
        (CLEAN.replace("2401.0", "2401,0"), "line 3 has 10 fields"),
        (CLEAN + "mul,outer,f6", "line 4 has 3 fields"),
        (HEADER + 'mul,a,f64,1,2x2,b,"1,250",0,ok\n', "line 2.*decimals or thousands"),
    ],
)
def test_what_cannot_be_read_is_refused_by_line(read, text, message):
    with pytest.raises(RunError, match=message):
        read(text)


def test_another_encoding_is_refused(read):
    with pytest.raises(RunError, match="UTF-8"):
        read(CLEAN, "utf-16")
