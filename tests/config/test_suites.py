"""The shipped suites, and the manual's examples."""

import re
from pathlib import Path

import numpy as np
import pytest

from orchestrator.config import Overrides, load_suite
from orchestrator.config.paths import shipped_suites
from runners.ops import OPS

MANUAL = (Path(__file__).parents[2] / "docs/config.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```(?:\n\n```text\n(.*?)```)?", MANUAL, re.DOTALL)


@pytest.mark.parametrize("name", shipped_suites())
def test_each_suite_loads_and_is_in_the_manual(name):
    assert load_suite(name).name == name
    assert f"| `{name}` |" in MANUAL


@pytest.mark.parametrize("name", ["smoke", "quick", "full"])
def test_the_main_suites_cover_every_family_and_both_tables(name):
    ops = {case.op for case in load_suite(name).cases}
    assert {OPS[op].family for op in ops} == {op.family for op in OPS.values()}
    assert ops >= {name for name, op in OPS.items() if op.picks}
    assert len(load_suite(name, Overrides(keyword="bin_*")).cases) == 10 * 3
    assert len(load_suite(name, Overrides(keyword="table_*")).cases) == 12


def test_mul_cases_line_up_with_strided_rs():
    cases = {case.name: case for case in load_suite("full").cases}
    assert cases["bin_elementwise_mul_2048x2048"].shape == "2048x2048"
    assert cases["bin_permuted_elementwise_mul_rank16_extent3"].shape == "rank=16;extent=3"
    narrow = cases["bin_batched_outer_product_noncompact_j8_k32_o64_t64"]
    assert narrow.shape == "j=8;k=32;o=64;t=64"
    assert narrow.arguments["lhs"].layout[:2] == ((64, 1, 32, 8), (256, 256, 1, 32))
    torchlike = cases["bin_batched_outer_product_noncompact_torchlike_output_j16_k16_o64_t64"]
    assert torchlike.arguments["out"].layout.strides == (16384, 256, 1, 16)


@pytest.mark.parametrize(("text", "errors"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_manuals_examples(load, problems, text, errors):
    Path("my_kernels.py").touch()
    np.save("ids.npy", np.arange(5))
    if errors:
        assert problems(text) == errors.splitlines()
    else:
        assert load(text).cases
