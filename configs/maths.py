"""The functions that maths.yaml times, written as models write them."""

import torch
import torch.nn.functional as F


def flipped(x, dim):
    return x.flip(dim)


def joined(first, second):
    return torch.cat([first, second], dim=1)


class RMSNorm(torch.nn.Module):
    """Works in f32, and rounds before its weight is applied, as Llama's does."""

    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.weight = torch.nn.Parameter(0.5 + torch.rand(width))
        self.eps = eps

    def forward(self, x):
        wide = x.float()
        scale = torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * (wide * scale).to(x.dtype)


def swiglu(gate, up):
    return F.silu(gate) * up


def rope(x, cos, sin):
    """Rotates each pair of features that lie half a head apart."""
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-second, first], dim=-1) * sin
