"""Writes at indices that name an element more than once."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from runners.kernels.calls import Call
from runners.kernels.storage import placed_like, unexpanded
from runners.worker.regions.bounds import Bounds, agree, zeros


class Indexing(NamedTuple):
    """The elements that a write at indices names, to be used on other tensors of its shapes."""

    picks: str
    where: tuple[Any, ...]

    @classmethod
    def of(cls, call: Call) -> "Indexing":
        names = call.op.having("dim", "index", "indices")
        return cls(str(call.op.picks), tuple(call.arguments[name] for name in names))

    def read(self, table: Tensor) -> Tensor:
        op = {"leading": "index", "elements": "gather", "slices": "index_select"}[self.picks]
        picked: Tensor = getattr(torch.ops.aten, op)(table, *self.where)
        return picked

    def add(self, table: Tensor, values: Tensor) -> Tensor:
        """Adds `values` into `table`, and returns that."""
        op = {"leading": "index_put_", "elements": "scatter_add_", "slices": "index_add_"}
        options = {"accumulate": True} if self.picks == "leading" else {}
        getattr(torch.ops.aten, op[self.picks])(table, *self.where, values, **options)
        return table


class Duplicates(NamedTuple):
    """A plain write in which some elements have several candidates, and may keep any."""

    target: Tensor
    indexing: Indexing
    repeated: Tensor
    candidates: Tensor
    candidate_bounds: Tensor

    def settle(self, got: Tensor, expected: Tensor, bounds: Bounds) -> None:
        """Wherever `got` holds a candidate, makes that the one that `expected` holds, exactly.

        `expected` is a view of the storage that was written.
        """
        memory = expected.untyped_storage().clone()
        stored = unexpanded(placed_like(expected, memory))
        stored.copy_(got[tuple(map(slice, stored.shape))])
        held = placed_like(self.target, memory)
        matches = agree(self.indexing.read(held), self.candidates, self.candidate_bounds)
        found = zeros(held)
        self.indexing.add(found, matches.to(found.dtype))
        self.target.copy_(torch.where(self.repeated & (found > 0), held, self.target))
        bounds[self.target] = bounds[self.target].masked_fill(self.repeated, 0)
