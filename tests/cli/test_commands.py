import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEAVY = {"torch", "triton", "numpy", "polars", "scipy", "seaborn"}
CSV = (
    "suite,benchmark,dtype,threads,shape,backend,median_ms,iqr_ms,status\n"
    "mul,square,f64,1,8x8,pytorch-cpu,1.0,0.01,ok\n"
    "mul,square,f64,1,8x8,mine,{ms},0.01,{status}\n"
)


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return done.returncode, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--help"], 0), (["plan", "full"], 0), (["schema"], 0), (["smoke", "--threads", "x"], 2)],
)
def test_quick_answers_import_nothing_heavy(arguments, status):
    code, modules = imported_by(*arguments)
    assert code == status and "typer" in modules and not modules & HEAVY


def test_reports_need_no_torch(tmp_path):
    (tmp_path / "a.csv").write_text(CSV.format(ms=2, status="ok"))
    code, modules = imported_by("report", tmp_path / "a.csv", "--output", tmp_path / "out")
    assert code == 0 and "torch" not in modules and (tmp_path / "out/report.html").exists()


def test_workers_import_nothing_that_starts_threads_of_its_own():
    code = "import sys, runners.worker.roles, runners.worker.checking.referee; "
    code += "sys.exit(bool({'polars', 'seaborn', 'orchestrator', 'triton'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_plan_says_what_would_run_and_writes_nothing(orchestrate, tmp_path):
    Path("suite.yaml").write_text(
        "cases:\n"
        "  - {name: small, op: mul, lhs: [8], rhs: [8]}\n"
        "  - {name: vast, op: mul, lhs: [4000000, 1], rhs: [4000000]}\n"
    )
    status, text = orchestrate(
        "plan", "suite.yaml", "--num-threads", "1", "--backends", "torch,rust", "--devices", "cpu"
    )
    assert status == 0 and "cpu x1: torch, rust" in text and "2 cells to time" in text
    assert "skipped: needs" in text and "peak memory" in text
    assert [path.name for path in tmp_path.iterdir()] == ["suite.yaml"]


def test_schema_is_json(orchestrate):
    assert "cases" in json.loads(orchestrate("schema")[1])["properties"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["smoek"], "smoke"),
        (["smoke", "--frobnicate"], "--frobnicate"),
        (["--dtypes", "f65", "smoke"], "f65"),
        (["smoke", "--slurm", "nonsense"], "--slurm"),
        (["smoke", "--resume"], "no run of smoke"),
        (["report", "nowhere"], "does not exist"),
        (["compare", "old", "new"], "does not exist"),
    ],
)
def test_bad_usage_is_status_2_and_leaves_nothing(orchestrate, tmp_path, arguments, message):
    status, text = orchestrate(*arguments)
    assert status == 2 and message in text and not list(tmp_path.iterdir())


def test_compare_gates_and_no_command_overwrites_a_run(orchestrate):
    Path("old.csv").write_text(CSV.format(ms=2, status="ok"))
    Path("new.csv").write_text(CSV.format(ms="", status="error: gone"))
    assert orchestrate("compare", "old.csv", "old.csv")[0] == 0
    status, text = orchestrate("compare", "old.csv", "new.csv", "--markdown")
    assert status == 1 and "|" in text

    Path("kept").mkdir()
    Path("kept/results.csv").write_text("precious")
    for command in (
        ["smoke"],
        ["smoke", "--resume"],
        ["report", "old.csv"],
        ["compare", "old.csv", "new.csv"],
    ):
        status, text = orchestrate(*command, "--output", "kept")
        assert status == 2 and "already holds a run" in text
    assert [path.read_text() for path in Path("kept").iterdir()] == ["precious"]
