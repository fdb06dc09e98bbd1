"""Writes at indices that name an element more than once."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from runners.calls import Call
from runners.regions.bounds import Bounds, agree, zeros
from runners.storage import placed_like, unexpanded


class Indexing(NamedTuple):
    """The elements that a write at indices names, to be used on other tensors of its shapes."""

    family: str
    where: tuple[Any, ...]

    @classmethod
    def of(cls, call: Call) -> "Indexing":
        if "indices" in call.arguments:
            return cls("put", (call.arguments["indices"],))
        family = "scatter" if call.op.startswith("scatter") else "slices"
        return cls(family, (call.arguments["dim"], call.arguments["index"]))

    def read(self, table: Tensor) -> Tensor:
        op = {"put": "index", "scatter": "gather", "slices": "index_select"}[self.family]
        picked: Tensor = getattr(torch.ops.aten, op)(table, *self.where)
        return picked

    def add(self, table: Tensor, values: Tensor) -> Tensor:
        """Adds `values` into `table`, and returns that."""
        op = {"put": "index_put_", "scatter": "scatter_add_", "slices": "index_add_"}[self.family]
        options = {"accumulate": True} if self.family == "put" else {}
        getattr(torch.ops.aten, op)(table, *self.where, values, **options)
        return table


class Contest(NamedTuple):
    """A plain write in which some elements have several candidates, and may keep any."""

    target: Tensor
    indexing: Indexing
    contested: Tensor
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
        self.target.copy_(torch.where(self.contested & (found > 0), held, self.target))
        bounds[self.target] = bounds[self.target].masked_fill(self.contested, 0)
