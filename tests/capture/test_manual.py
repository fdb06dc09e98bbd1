"""Runs the examples of docs/capture.md."""

from pathlib import Path

import pytest

from tests.results.test_manual import blocks


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_the_examples(orchestrate, cases):
    exec("".join(blocks("capture.md", "python")), {})
    assert cases("step.yaml")["step.mul"]["rhs"] == 2
    Path("ops.txt").write_text(*blocks("capture.md", "text"))
    for source in ("trace.json", "ops.txt"):
        assert orchestrate("capture", source, "--output", f"{source}.yaml")[0] == 0
    assert cases("trace.json.yaml")["index"]["indices"] == [[512]]
    assert cases("ops.txt.yaml")["add"]["calls"] == 12
