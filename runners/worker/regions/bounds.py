"""An error bound for each element of a run, kept in a shadow of its storage.

A view of a tensor has the same view of the shadow, so bounds follow the data wherever it goes.
"""

import torch
from torch import Tensor

from runners.kernels.storage import Storage, storage_of, unexpanded
from runners.ops.layout import Shape


class Bounds:
    def __init__(self) -> None:
        self._shadows: dict[tuple[Storage, int], Tensor] = {}

    def is_exact(self, tensor: Tensor) -> bool:
        return (storage_of(tensor), _part_size(tensor)) not in self._shadows

    def __getitem__(self, tensor: Tensor) -> Tensor:
        """How far each element may be from its exact value. Do not write to it."""
        if self.is_exact(tensor):
            return zeros(tensor, ()).expand(tensor.shape)
        shadow = self._shadow(tensor)
        return torch.hypot(*shadow.unbind(-1)) if tensor.is_complex() else shadow

    def __setitem__(self, tensor: Tensor, bound: Tensor | None) -> None:
        """None stands for no error."""
        if bound is None and self.is_exact(tensor):
            return
        stored = unexpanded(tensor)
        bound = (zeros(tensor, ()) if bound is None else bound).expand(tensor.shape)
        bound = bound[tuple(map(slice, stored.shape))]
        self._shadow(stored).copy_(bound[..., None] if tensor.is_complex() else bound)

    def _shadow(self, tensor: Tensor) -> Tensor:
        """Has a last axis for the two parts of a complex number, as `view_as_real` has."""
        size = _part_size(tensor)
        key = (storage_of(tensor), size)
        if key not in self._shadows:
            self._shadows[key] = zeros(tensor, (tensor.untyped_storage().nbytes() // size,))
        parts = tensor.conj() if tensor.is_conj() else tensor
        parts = torch.view_as_real(parts) if parts.is_complex() else parts
        return self._shadows[key].as_strided(parts.shape, parts.stride(), parts.storage_offset())


def bound_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype of the bounds of `tensor`, which is also the one that kernels compute it in."""
    return torch.float64 if _part_size(tensor) == 8 else torch.float32


def magnitude(tensor: Tensor) -> Tensor:
    """The absolute values, in a new tensor of the bounds' dtype."""
    return tensor.abs() if tensor.is_complex() else tensor.to(bound_dtype(tensor)).abs()


def zeros(like: Tensor, shape: Shape | None = None) -> Tensor:
    return like.new_zeros(like.shape if shape is None else shape, dtype=bound_dtype(like))


def agree(got: Tensor, expected: Tensor, bound: Tensor) -> Tensor:
    """Where two values can both lie within `bound` of the exact one."""
    same = (got == expected) | (got.isnan() & expected.isnan())
    difference = got != expected if got.dtype == torch.bool else got - expected
    return same | ((magnitude(difference) <= 2 * bound) & expected.isfinite())


def _part_size(tensor: Tensor) -> int:
    return tensor.element_size() // (2 if tensor.is_complex() else 1)
