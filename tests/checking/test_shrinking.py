import pytest

from orchestrator.measuring.shrinking import MOST_ELEMENTS, shrink
from runners.worker.arena import operands
from runners.worker.backends import torch_eager


@pytest.mark.parametrize(
    "entry",
    [
        "op: mul, lhs: {shape: [900, 700], permute: [1, 0]}, rhs: {shape: [900], strides: [2]}",
        "op: take, input: [500, 400], index: [90000]",
        "op: index_copy, input: [5000, 64], dim: 0, index: [1000], source: [1000, 64]",
        "op: scatter_add_, input: [700, 300], dim: 0, source: [900, 300], "
        "index: {shape: [900, 1], expand: [900, 300]}",
    ],
)
def test_a_shrunk_case_is_small_valid_and_of_the_same_kind(bench, entry):
    large = bench(entry)
    before = dict(operands(large.case))
    large.case, note = shrink(large.case)
    assert "shrunk" in note
    assert large.problem(getattr(torch_eager, large.case.op)) is None

    def kind(layout):
        order = sorted(range(len(layout.shape)), key=layout.strides.__getitem__)
        return order, [stride == 0 for stride in layout.strides], layout.span > layout.numel

    for name, operand in operands(large.case):
        assert operand.layout.numel <= MOST_ELEMENTS
        assert kind(operand.layout) == kind(before[name].layout)


def test_a_case_that_cannot_shrink_says_so(bench):
    small, note = shrink(bench(f"op: mul, lhs: {[2] * 18}, rhs: [2]").case)
    assert small is None and "cannot be shrunk" in note
