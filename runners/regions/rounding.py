"""How far each value of an eager run may lie from the exact one: a running error bound.

Every storage has a shadow that holds a bound for each of its elements. Bounds follow the data
through views and indices, so an element that sums three updates is held to a tighter one than its
neighbour that sums thousands, and a value that was only moved is held to none.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runners.calls import Call, Operator
from runners.storage import Storage, storage_of, unexpanded
from runners.watching import Watcher

# Operators whose error is that of their operands, plus one rounding.
_SUMS = ("add", "add_", "sub", "sub_", "neg", "neg_", "clone", "copy_", "_to_copy")
# Other operators are allowed this many roundings in the precision that they compute in. Vector
# maths libraries promise 1 to 4; the rest is for sums taken in another order.
_ROUNDINGS = 32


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
        if self.family == "put":
            torch.ops.aten.index_put_(table, *self.where, values, True)
        elif self.family == "scatter":
            table.scatter_add_(*self.where, values)
        else:
            table.index_add_(*self.where, values)
        return table


class Contest(NamedTuple):
    """A plain write in which some elements have several candidates, and may keep any."""

    target: Tensor
    indexing: Indexing
    contested: Tensor
    candidates: Tensor
    candidate_errors: Tensor


class Rounding(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._shadows: dict[tuple[Storage, int], Tensor] = {}
        self.contests: dict[Storage, Contest] = {}
        """Only those that were the last write to their storage."""

    def error(self, tensor: Tensor) -> Tensor:
        """A bound on the error of each element. Do not write to it."""
        if self.is_exact(tensor):
            return _zeros(tensor, ()).expand(tensor.shape)
        shadow = self._shadow(tensor)
        return torch.hypot(*shadow.unbind(-1)) if tensor.is_complex() else shadow

    def is_exact(self, tensor: Tensor) -> bool:
        return _key(tensor) not in self._shadows

    def set_error(self, tensor: Tensor, bound: Tensor | None) -> None:
        if bound is not None or not self.is_exact(tensor):
            bound = (_zeros(tensor, ()) if bound is None else bound).expand(tensor.shape)
            bound = bound[tuple(map(slice, unexpanded(tensor).shape))]
            self._shadow(unexpanded(tensor)).copy_(
                bound[..., None] if tensor.is_complex() else bound
            )

    def around(self, operator: Operator, execute: Callable[[], Any]) -> Any:
        operands = operator.read
        for tensor in operator.written:
            self.contests.pop(storage_of(tensor), None)
        call = operator.as_call(operands[0], _scalar) if operands else None
        if call and all(index.dtype in (torch.int32, torch.int64) for index in call.indices):
            return self._around_op(call, execute)
        inherited = max((self._relative_error(tensor) for tensor in operands), default=0.0)
        summed = None
        if operator.name in _SUMS and operator.arguments.get("alpha", 1) == 1:
            summed = sum(map(self.error, operands), _zeros(operands[0], ()))
        # A sum that cancels is far smaller than its terms, whose roundings it keeps.
        terms = max(((t.numel(), _rms(t)) for t in operands), default=(0, 0.0))
        result = execute()
        for target in operator.targets(result):
            if summed is not None:
                bound = summed + _one_rounding(target)
            elif _epsilon(target.dtype) and target.numel():
                cancelled = terms[1] * (terms[0] / target.numel()) ** 0.5
                floor = max(_rms(target), cancelled if terms[0] > target.numel() else 0.0)
                computed_in = torch.finfo(_bound_dtype(target)).eps
                relative = inherited + _epsilon(target.dtype) + _ROUNDINGS * computed_in
                bound = relative * magnitude(target).clamp_(min=floor) if operands else None
            else:
                bound = None
            self.set_error(target, bound)
        return result

    def _around_op(self, call: Call, execute: Callable[[], Tensor]) -> Tensor:
        """Works out the bound first, since the op may overwrite its operands."""
        contest = None
        if call.op == "mul":
            bound = self._of_product(call.arguments["lhs"], call.arguments["rhs"])
        elif "source" not in call.arguments:
            bound = self._of_read(call)
        else:
            bound, contest = self._of_write(call)
        result = execute()
        if call.op == "mul" and _epsilon(result.dtype):
            # Two roundings cover a complex product, and a constant rounded to the data's dtype.
            fresh = _one_rounding(result).mul_(2)
            bound = fresh if bound is None else fresh.add_(bound)
        self.set_error(result, bound)
        if contest:
            self.contests[storage_of(result)] = contest._replace(target=result)
        return result

    def _of_product(self, lhs: Tensor, rhs: Tensor) -> Tensor | None:
        pairs = [(a, b) for a, b in ((lhs, rhs), (rhs, lhs)) if not self.is_exact(a)]
        parts = [self.error(a) * (magnitude(b) + self.error(b)) for a, b in pairs]
        return sum(parts[1:], parts[0]) if parts else None

    def _of_read(self, call: Call) -> Tensor | None:
        table, *where, _ = call.arguments.values()
        return (
            None
            if self.is_exact(table)
            else getattr(torch.ops.aten, call.op)(self.error(table), *where)
        )

    def _of_write(self, call: Call) -> tuple[Tensor, Contest | None]:
        table, source, indexing = (
            call.arguments["input"],
            call.arguments["source"],
            Indexing.of(call),
        )
        if indexing.family == "scatter":
            source = source[tuple(map(slice, call.arguments["index"].shape[: source.ndim]))]
        adds = "add" in call.op or call.arguments.get("accumulate")
        reduce = call.arguments.get("reduce", "sum" if adds else None)
        updates = indexing.add(_zeros(table), _zeros(table, ()).add_(1).expand(source.shape))
        kept = self.error(table) * ((updates == 0) if reduce is None else 1)
        bound = kept if self.is_exact(source) else indexing.add(kept, self.error(source))
        if reduce in ("amax", "amin") or (reduce is None and not (updates > 1).any()):
            return bound, None
        if reduce == "prod":
            return self._of_products(call, updates), None
        total = indexing.add(magnitude(table) if reduce else _zeros(table), magnitude(source))
        if reduce is None:
            # No two candidates differ by more than their magnitudes together.
            contest = Contest(
                table, indexing, updates > 1, source.clone(), self.error(source).clone()
            )
            return bound.add_(total.mul_(contest.contested)), contest
        roundings = (updates > 0) * 2 if reduce == "mean" else updates
        return bound.add_(total.mul_(roundings).mul_(_epsilon(table.dtype))), None

    def _of_products(self, call: Call, updates: Tensor) -> Tensor:
        """How much the product grows when each factor grows by its error, and by rounding."""
        table, dim, index, source, _, include_self = list(call.arguments.values())[:6]

        def product(factors: Callable[[Tensor], Tensor]) -> Tensor:
            return factors(table).scatter_reduce_(
                dim, index, factors(source), "prod", include_self=include_self
            )

        most = product(lambda tensor: magnitude(tensor) + self.error(tensor))
        return most - product(magnitude) + 2 * _epsilon(table.dtype) * updates * most

    def _relative_error(self, tensor: Tensor) -> float:
        return 0.0 if self.is_exact(tensor) else _rms(self.error(tensor)) / (_rms(tensor) or 1.0)

    def _shadow(self, tensor: Tensor) -> Tensor:
        """The bounds of `tensor`, with a last axis for the two parts of a complex number."""
        key = _key(tensor)
        if key not in self._shadows:
            self._shadows[key] = _zeros(tensor, (tensor.untyped_storage().nbytes() // key[1],))
        shape, strides, offset = tensor.shape, tensor.stride(), tensor.storage_offset()
        if tensor.is_complex():
            return self._shadows[key].as_strided(
                (*shape, 2), (*(2 * s for s in strides), 1), 2 * offset
            )
        return self._shadows[key].as_strided(shape, strides, offset)


def magnitude(tensor: Tensor) -> Tensor:
    """The absolute values, in a new tensor of the dtype of the bounds."""
    return tensor.abs() if tensor.is_complex() else tensor.to(_bound_dtype(tensor)).abs()


def _key(tensor: Tensor) -> tuple[Storage, int]:
    return storage_of(tensor), tensor.element_size() // (2 if tensor.is_complex() else 1)


def _bound_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float64 if _key(tensor)[1] == 8 else torch.float32


def _zeros(like: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
    return like.new_zeros(like.shape if shape is None else shape, dtype=_bound_dtype(like))


def _scalar(value: Any, like: Tensor) -> Tensor:
    return torch.tensor(value, dtype=torch.result_type(like, value), device=like.device)


def _epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point or dtype.is_complex else 0.0


def _one_rounding(tensor: Tensor) -> Tensor:
    epsilon = _epsilon(tensor.dtype)
    # Below the smallest normal number, the spacing of floats stops shrinking.
    return (
        magnitude(tensor).clamp_(min=torch.finfo(tensor.dtype).tiny if epsilon else 0).mul_(epsilon)
    )


def _rms(tensor: Tensor) -> float:
    finite = magnitude(tensor).nan_to_num_(0.0, 0.0, 0.0)
    return float(torch.linalg.vector_norm(finite)) / max(tensor.numel(), 1) ** 0.5
