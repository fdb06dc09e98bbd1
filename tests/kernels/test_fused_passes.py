"""Random fused passes give on the CPU what their definition gives."""

import pytest
import torch

from runners import rust_ops
from tests.kernels import oracle
from tests.triton_ops import fused


@pytest.mark.parametrize(("points", "count"), [(200, 100), (5000, 60), (200_000, 20)])
def test_drawn_passes(points, count):
    for seed in range(count):
        program, tensors = fused.drawn(seed, points)
        if program.passes[0].combine != "set" and points > 5000:
            continue  # The oracle takes their updates one by one.
        twins = fused.drawn(seed, points)[1]
        found = rust_ops.KERNELS.bind(program)(*tensors)
        assert torch.equal(found, oracle.KERNELS.bind(program)(*twins)), (seed, program)
