from dataclasses import replace
from math import gcd

import pytest

from orchestrator.config import load_suite
from orchestrator.measuring.shrinking import SLACK_ELEMENTS, shrink
from runners.worker.arena import arena_bytes, operands
from runners.worker.backends import torch_eager


def kind(operand):
    layout = operand.layout
    order = sorted(range(len(layout.shape)), key=layout.strides.__getitem__)
    aligned = [stride % 8 == 0 for stride in (operand.offset, *layout.strides)]
    return order, [stride == 0 for stride in layout.strides], layout.span > layout.numel, aligned


@pytest.mark.parametrize(
    "entry",
    [
        "op: mul, lhs: {shape: [900, 700], permute: [1, 0]}, rhs: {shape: [900], strides: [2]}",
        "op: mul, lhs: {shape: [3000, 1001], strides: [1024, 1], offset: 4104}, rhs: [1001]",
        "op: take, input: [500, 400], index: [90000]",
        "op: embedding, input: [50000, 768], index: {shape: [32, 1024], pattern: unique}",
        "op: index_copy, input: [5000, 64], dim: 0, index: [1000], source: [1000, 64]",
        "op: index_put_, input: [257, 300, 40], indices: [[255], [255]], source: [255, 40]",
        "op: gather, input: [257, 2049], dim: -1, index: [255, 4000]",
        "op: scatter_add_, input: [700, 300], dim: 0, source: [900, 300], "
        "index: {shape: [900, 1], expand: [900, 300]}",
    ],
)
def test_each_trial_is_small_valid_and_of_the_same_kind(bench, entry):
    large = bench(entry)
    before, trials = dict(operands(large.case)), shrink(large.case)
    assert trials
    for large.case in trials:
        assert large.problem(getattr(torch_eager, large.case.op)) is None
        for name, operand in operands(large.case):
            assert operand.layout.numel <= SLACK_ELEMENTS
            assert kind(operand) == kind(before[name])


@pytest.mark.parametrize("shape", [[512, 4096], [4096, 4096], [1000, 3001], [10**7], [3000, 24]])
def test_each_long_axis_is_long_once_and_blocks_keep_their_tails(bench, shape):
    trials = shrink(bench(f"op: mul, lhs: {shape}, rhs: {shape}").case)
    shapes = [trial.arguments["out"].layout.shape for trial in trials]
    assert len(shapes) <= len(shape) + 1
    for extent, cuts in zip(shape, zip(*shapes, strict=True), strict=True):
        assert max(cuts) >= min(extent, 2048)
        assert {gcd(cut, 16) for cut in cuts} == {gcd(extent, 16)}


def test_a_regions_trials_keep_its_widths_and_line_up_its_rows():
    cases = {case.name: case for case in load_suite("regions").cases}
    for trial in shrink(cases["expert_combine"]):
        _, rows, *vectors = (operand.layout.shape for operand in trial.arguments["args"])
        assert set(vectors) == {rows[:1]}
    for trial in shrink(cases["rope_kv_write_b1_s2048"]):
        assert trial.arguments["args"][2].layout.shape[1:] == (64, 2)
        assert trial.arguments["args"][0].layout.shape[-1] == 128
        positions = trial.arguments["args"][3]
        assert positions.layout.numel <= positions.indices.high


def test_the_gpu_suite_can_be_interpreted():
    assert all(map(shrink, load_suite("gpu").cases))


def test_a_case_that_cannot_shrink_has_no_trial(bench):
    assert shrink(bench(f"op: mul, lhs: {[2] * 18}, rhs: [2]").case) == []


@pytest.mark.parametrize(
    "entry",
    [
        "op: sum, input: [256, 1024, 49], dim: [0, 2]",
        "op: amax, input: [4096, 4096], dim: 0, keepdim: true",
        "op: mul, lhs: {shape: [4096, 4096], range: [0, 1]}, rhs: 2.0",
        "op: embedding_bag, input: [100000, 64], index: [163840], offsets: [4096]",
        "op: embedding_bag, input: [100000, 64], index: [4096, 40], weights: [4096, 40]",
        "op: index, input: [500, 4000, 30], indices: [null, [900]]",
    ],
)
def test_maths_shrinks_to_cases_that_pytorch_passes(bench, entry):
    large = bench(entry)
    trials = shrink(large.case)
    assert trials and all(arena_bytes(trial) < 1 << 22 for trial in trials)
    for trial in trials:
        assert replace(large, case=trial).problem(getattr(torch_eager, trial.op)) is None
