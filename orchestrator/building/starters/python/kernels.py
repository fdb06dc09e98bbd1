"""A backend: functions with the ops' names, which write into `out`."""

import torch
from torch import Tensor


def mul(lhs: Tensor, rhs: Tensor, *, out: Tensor | None = None) -> Tensor:
    return torch.mul(lhs.contiguous(), rhs.contiguous(), out=out)


def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    if dim != 0:
        raise NotImplementedError("only rows")
    return torch.index_select(input, 0, index, out=out)
