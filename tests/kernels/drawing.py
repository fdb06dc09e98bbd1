"""Random shapes and layouts."""

import torch

from runners.kernels.tensors import torch_dtype
from runners.ops.layout import DTYPES


class Drawing:
    def __init__(self, rng, device):
        self.rng, self.device = rng, device
        self.dtype = torch_dtype(rng.choice(list(DTYPES)))
        torch.manual_seed(rng.getrandbits(32))

    def shape(self, least=0):
        extents = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 17, 33]
        return [self.rng.choice(extents) for _ in range(self.rng.randint(least, 3))]

    def laid_out(self, values, may_expand=True):
        """`values` in a permuted, stepped or expanded view."""
        order = self.rng.sample(range(values.ndim), values.ndim)
        steps = [self.rng.choice([1, 1, 2]) for _ in order]
        base = values.new_zeros(
            [values.shape[a] * s + 1 for a, s in zip(order, steps, strict=True)]
        )
        view = base.to(self.device)[tuple(slice(1, None, step) for step in steps)]
        view = view.permute([order.index(axis) for axis in range(values.ndim)]).copy_(values)
        if may_expand and values.numel() > 1 and self.rng.random() < 0.2:
            return view.narrow(self.rng.randrange(values.ndim), 0, 1).expand(values.shape)
        return view
