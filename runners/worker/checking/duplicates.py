"""Plain writes at indices that name an element more than once. It may keep any candidate."""

from typing import NamedTuple

import torch
from torch import Tensor

from runners.kernels.calls import Call
from runners.kernels.storage import placed_like, unexpanded

_SPELLINGS = {
    "leading": ("index", "index_put_", {"accumulate": True}),
    "elements": ("gather", "scatter_add_", {}),
    "slices": ("index_select", "index_add_", {}),
}


class Duplicates(NamedTuple):
    call: Call
    candidates: Tensor
    target: Tensor

    @classmethod
    def of(cls, call: Call, target: Tensor) -> "Duplicates | None":
        """For a call that has just written `target`."""
        found = cls(call, call.arguments["source"], target)
        if call.op.picks == "elements":
            corner = map(slice, call.arguments["index"].shape[: found.candidates.ndim])
            found = found._replace(candidates=found.candidates[tuple(corner)])
        return found._replace(candidates=found.candidates.clone()) if found.repeated.any() else None

    @property
    def repeated(self) -> Tensor:
        return self._count(torch.ones_like(self.candidates, dtype=torch.bool)) > 1

    def strays(self, got: Tensor, view: Tensor, relative: float, absolute: float) -> Tensor:
        """Where `got`, in the place of `view` of the target's storage, holds no candidate."""
        memory = view.untyped_storage().clone()
        stored = unexpanded(placed_like(view, memory))
        stored.copy_(got[tuple(map(slice, stored.shape))])
        held = placed_like(self.target, memory)
        found = getattr(torch.ops.aten, self._spelling[0])(held, *self._where)
        near = torch.isclose(found, self.candidates, relative, absolute, equal_nan=True)
        lost = self.repeated & (self._count(near) == 0)
        memory.fill_(0)
        held.masked_fill_(lost, 1)
        return placed_like(view, memory) != 0

    @property
    def _spelling(self) -> tuple[str, str, dict[str, bool]]:
        return _SPELLINGS[str(self.call.op.picks)]

    @property
    def _where(self) -> list[object]:
        return [
            self.call.arguments[name] for name in self.call.op.having("dim", "index", "indices")
        ]

    def _count(self, marks: Tensor) -> Tensor:
        """For each element of the target, how many of its candidates are marked."""
        _, add, options = self._spelling
        counts = torch.zeros_like(self.target, dtype=torch.int32)
        getattr(torch.ops.aten, add)(counts, *self._where, marks.int(), **options)
        return counts
