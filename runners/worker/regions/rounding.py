"""How far each value of an eager run may lie from the exact one: a running error bound.

An element that sums three updates gets a tighter bound than its neighbour that sums thousands, and
a value that was only moved gets none. The bounds of the ops and of sums are worst cases; those of
other operators are estimates.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from runners.kernels.calls import Call, Operator
from runners.kernels.storage import Storage, storage_of
from runners.worker.regions.bounds import Bounds, bound_dtype, magnitude, zeros
from runners.worker.regions.duplicates import Duplicates, Indexing
from runners.worker.watching import Watcher

# Operators whose error is that of their operands, plus one rounding.
_SUMS = ("add", "add_", "sub", "sub_", "neg", "neg_", "copy_", "_to_copy")
# Other operators are allowed this many roundings in the precision that they compute in. Vector
# maths libraries promise 1 to 4; the rest is for sums taken in another order.
_ROUNDINGS = 32


class Rounding(Watcher):
    """Each rule takes what it needs before `execute`, which may overwrite the operands."""

    def __init__(self) -> None:
        super().__init__()
        self.bounds = Bounds()
        self.duplicates: dict[Storage, Duplicates] = {}
        """Only those that were the last write to their storage."""

    def around(self, operator: Operator, execute: Callable[[], Any]) -> Any:
        if operator.is_allocation:
            return execute()
        for tensor in operator.written:
            self.duplicates.pop(storage_of(tensor), None)
        operands = operator.read
        call = operator.as_call(operands[0], _scalar) if operands else None
        if call and call.op.family == "elementwise":
            return self._product(call.arguments["lhs"], call.arguments["rhs"], execute)
        if call and all(index.dtype in (torch.int32, torch.int64) for index in call.indices):
            return (self._write if call.op.family == "write" else self._read)(call, execute)
        plain = operator.is_dense and operator.arguments.get("alpha", 1) == 1
        if plain and operator.name in ("clone", *_SUMS):
            inherited = sum((self.bounds[tensor] for tensor in operands), zeros(operands[0], ()))
            result = execute()
            inherited, rounded = inherited.to(result.device), operator.name in _SUMS
            self.bounds[result] = inherited + _rounding(result) if rounded else inherited
            return result
        return self._estimate(operator, execute)

    def _product(self, lhs: Tensor, rhs: Tensor, execute: Callable[[], Tensor]) -> Tensor:
        inherited = [
            self.bounds[one] * (magnitude(other) + self.bounds[other])
            for one, other in ((lhs, rhs), (rhs, lhs))
            if not self.bounds.is_exact(one)
        ]
        result = execute()
        # Two roundings cover a complex product, and a constant rounded to the data's dtype.
        self.bounds[result] = sum(inherited, _rounding(result).mul_(2))
        return result

    def _read(self, call: Call, execute: Callable[[], Tensor]) -> Tensor:
        table, *where, _ = call.arguments.values()
        read = getattr(torch.ops.aten, call.op.name)
        result = execute()
        exact = self.bounds.is_exact(table)
        self.bounds[result] = None if exact else read(self.bounds[table], *where)
        return result

    def _write(self, call: Call, execute: Callable[[], Tensor]) -> Tensor:
        table, source = call.arguments["input"], call.arguments["source"]
        indexing = Indexing.of(call)
        if call.op.picks == "elements":
            source = source[tuple(map(slice, call.arguments["index"].shape[: source.ndim]))]
        reduce = call.op.reduce(call.arguments)
        updates = indexing.add(zeros(table), zeros(table, ()).add_(1).expand(source.shape))
        bound = self.bounds[table].clone() if reduce else self.bounds[table].where(updates == 0, 0)
        if not self.bounds.is_exact(source):
            indexing.add(bound, self.bounds[source])
        repeats = None
        if reduce == "prod":
            bound = self._bound_of_products(call, updates)
        elif reduce in ("sum", "mean"):
            # Any order of n additions errs by at most n roundings of the sum of the magnitudes.
            total = indexing.add(magnitude(table), magnitude(source))
            total *= updates if reduce == "sum" else 2 * (updates > 0)
            bound.add_(total, alpha=_epsilon(table))
        elif reduce is None and (repeated := updates > 1).any():
            # No two candidates differ by more than their magnitudes together.
            bound += indexing.add(zeros(table), magnitude(source)) * repeated
            candidates = (source.clone(), self.bounds[source].clone())
            repeats = Duplicates(table, indexing, repeated, *candidates)
        result = execute()
        self.bounds[result] = bound
        if repeats:
            self.duplicates[storage_of(result)] = repeats._replace(target=result)
        return result

    def _bound_of_products(self, call: Call, updates: Tensor) -> Tensor:
        """How much a product grows when each factor grows by its bound, and by rounding."""
        table, dim, index, source, _, include_self, *_ = call.arguments.values()

        def product(factors: Callable[[Tensor], Tensor]) -> Tensor:
            return factors(table).scatter_reduce_(
                dim, index, factors(source), "prod", include_self=include_self
            )

        most = product(lambda tensor: magnitude(tensor) + self.bounds[tensor])
        return most - product(magnitude) + 2 * _epsilon(table) * updates * most

    def _estimate(self, operator: Operator, execute: Callable[[], Any]) -> Any:
        """Passes on the operands' relative error, measured against a typical result."""
        inexact = [tensor for tensor in operator.read if not self.bounds.is_exact(tensor)]
        inherited = max((_rms(self.bounds[t]) / (_rms(t) or 1.0) for t in inexact), default=0.0)
        terms, term = max(((t.numel(), _rms(t)) for t in operator.read), default=(0, 0.0))
        result = execute()
        for target in operator.targets(result):
            if not _epsilon(target) or not target.numel():
                self.bounds[target] = None
                continue
            typical = _rms(target)
            if terms > target.numel():
                # A reduction that cancels is far smaller than the terms whose roundings it keeps.
                typical = max(typical, term * (terms / target.numel()) ** 0.5)
            # Two in its own precision, since eager's larger operators round between their parts.
            own = 2 * _epsilon(target) + _ROUNDINGS * torch.finfo(bound_dtype(target)).eps
            self.bounds[target] = magnitude(target).clamp_(min=typical).mul_(inherited + own)
        return result


def _scalar(value: Any, like: Tensor) -> Tensor:
    return torch.tensor(value, dtype=torch.result_type(like, value), device=like.device)


def _epsilon(tensor: Tensor) -> float:
    inexact = tensor.is_floating_point() or tensor.is_complex()
    return torch.finfo(tensor.dtype).eps if inexact else 0.0


def _rounding(tensor: Tensor) -> Tensor:
    """The error of rounding each element once."""
    # Below the smallest normal number, the spacing of floats stops shrinking.
    smallest = torch.finfo(tensor.dtype).tiny if _epsilon(tensor) else 0
    return magnitude(tensor).clamp_(min=smallest).mul_(_epsilon(tensor))


def _rms(tensor: Tensor) -> float:
    finite = magnitude(tensor).nan_to_num_(0.0, 0.0, 0.0)
    return float(torch.linalg.vector_norm(finite) / max(tensor.numel(), 1) ** 0.5)
