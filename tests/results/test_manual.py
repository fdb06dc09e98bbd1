"""The examples of docs/results.md and docs/gating.md, run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from orchestrator.cli import main
from orchestrator.results import load, save
from orchestrator.results.schema import RESULTS, SAMPLES
from tests.results.synthetic import make_run

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert found
    return found


def run_examples(page):
    """The exit status of each command."""
    statuses = []
    for line in "".join(blocks(page, "sh")).splitlines():
        if "suite.yaml" in line:  # these need a repository, as in tests/compare/test_against.py
            continue
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line.partition(">")[0])[1:])
        statuses.append(ended.value.code)
    for code in blocks(page, "python"):
        exec(code, {})
    return statuses


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_results_page():
    save(make_run(), "reports/laptop")
    save(make_run(cpu="Xeon"), "reports/server")
    Path("theirs.csv").write_text(blocks("results.md", "csv")[0])
    assert run_examples("results.md") == [0, 0]
    assert load("reports/both").results["run"].unique().sort().to_list() == ["laptop", "server"]
    assert load("reports/with-theirs").results.filter(checked=False)["speedup"].to_list() == [2, 1]
    assert "Machine against machine" in Path("reports/both/report.html").read_text("utf-8")


def test_gating_page(capsys):
    save(make_run(), "reports/main")
    save(make_run(slowdown=lambda c: 1.2 if c["backend"] == "rust" else 1), "reports/change")
    assert run_examples("gating.md") == [1, 1]
    assert "**Failed: 4 regressions" in capsys.readouterr().out
    assert Path("reports/comparison/report.html").exists()


def test_every_column_and_key_is_described():
    page = (DOCS / "results.md").read_text("utf-8")
    assert [
        name for name in (*RESULTS, *SAMPLES, *make_run().meta) if f"`{name}`" not in page
    ] == []
