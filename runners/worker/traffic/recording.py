"""The moves of any PyTorch function, taken from one eager run of it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from runners.kernels.calls import Operator
from runners.kernels.storage import Storage, storage_of, tensors_in
from runners.ops import OperandError
from runners.worker.traffic.flow import Move, Traffic, count, moves_of, rows_of
from runners.worker.traffic.reach import Reach
from runners.worker.watching import Watcher

# Operators that work point by point, although they lack ATen's tag for it.
_COPIES = ("clone", "_to_copy", "copy_", "fill_", "fill")
# Others have formulas that disagree at infinity: softmax by a running maximum, a mean by Welford's
# method, silu and gelu, or a quotient by way of a reciprocal that overflows.
_PLAIN = (
    *("add", "sub", "mul", "neg", "abs", "maximum", "minimum", "relu", "where"),
    *("sum", "amax", "amin", "cat", "flip", "roll", "constant_pad_nd"),
)
# Methods that hand a tensor's values to Python without calling an operator.
_EXPORTS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)


@dataclass(frozen=True)
class Recorded:
    moves: list[Move]
    operands: set[Storage]
    written: list[Reach]
    """The arguments that it writes to, whole."""


@dataclass(frozen=True)
class Recording:
    steps: list[Recorded]
    inputs: list[Reach]
    """The arguments, and whatever else existed before and was used, such as parameters."""
    outputs: list[Reach]
    existing: set[Storage]
    wraps: dict[Storage, int | None]
    """For storages used only as indices that may be negative, the one extent that they index."""
    plain: bool
    restrides: bool

    @property
    def traffic(self) -> Traffic:
        moves = [move for step in self.steps for move in step.moves]
        return count(moves, self.outputs, self.existing)

    @property
    def unfused_bytes(self) -> int:
        """The sum over steps, each taken as if it were a case of its own."""
        return sum(count(step.moves, (), step.operands).total for step in self.steps)

    @property
    def mutated(self) -> list[Reach]:
        """The views of existing tensors that it writes to."""
        written = (view for step in self.steps for view in step.written)
        return [view for view in written if view.storage in self.existing]

    @property
    def naive_bytes(self) -> int:
        """The full size of every input and every output, with a mutated input among both."""
        returned = {output.storage for output in self.outputs}
        changed = {view.storage for view in self.mutated} - returned
        updated = (view for view in self.inputs if view.storage in changed)
        return sum(view.nbytes for view in (*self.inputs, *self.outputs, *updated))


def record(fn: Callable[..., Any], args: Sequence[Any]) -> Recording:
    """Runs `fn`, and leaves every tensor that existed before as it was."""
    recorder = _Recorder()
    inputs = [Reach.whole(tensor) for tensor in tensors_in(args)]
    try:
        with _Exports(recorder):
            result = recorder.call(fn, args)
    finally:
        recorder.undo()
    given = {view.storage for view in inputs}
    inputs += [view for storage, view in recorder.used.items() if storage not in given]
    outputs = [Reach.whole(tensor) for tensor in tensors_in(result)]
    return Recording(
        recorder.steps,
        inputs,
        outputs,
        recorder.existing,
        recorder.wraps,
        recorder.plain,
        recorder.restrides,
    )


class _Recorder(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Recorded] = []
        self.used: dict[Storage, Reach] = {}
        self.wraps: dict[Storage, int | None] = {}
        self.plain = True

    def around(self, operator: Operator, execute: Callable[[], Any]) -> Any:
        result = execute()
        for tensor in (*operator.read, *operator.written):
            if storage_of(tensor) in self.existing:
                self.used.setdefault(storage_of(tensor), Reach.whole(tensor))
        self.plain &= _is_plain(operator, result)
        extents = _wrapped_extents(operator, result)
        for tensor in (*operator.read, *operator.written):
            storage, extent = storage_of(tensor), extents.get(id(tensor))
            self.wraps[storage] = extent if self.wraps.get(storage, extent) == extent else None
        operands = set(map(storage_of, tensors_in([operator.arguments, result])))
        written = list(map(Reach.whole, operator.written))
        self.steps.append(Recorded(_moves(operator, result), operands, written))
        return result


class _Exports(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _EXPORTS:
            view = Reach.whole(args[0])
            self._recorder.steps.append(Recorded([Move(None, (view,), False)], {view.storage}, []))
        return func(*args, **(kwargs or {}))


def _is_plain(operator: Operator, result: Any) -> bool:
    """Whether every honest kernel makes the same of an infinity here."""
    tensors = list(tensors_in([operator.arguments, result]))
    if any(tensor.is_complex() for tensor in tensors):
        return False
    if operator.name in _COPIES and any(tensor.is_floating_point() for tensor in operator.read):
        return all(tensor.is_floating_point() for tensor in tensors)  # no integer holds one
    if not operator.read or operator.name in _COPIES or operator.name.rstrip("_") in _PLAIN:
        return True
    call = operator.as_call(result, lambda _, like: like.new_empty(()))
    return call is not None and call.op.family in ("read", "write")


def _wrapped_extents(operator: Operator, result: Any) -> dict[int, int]:
    """By the `id` of each index tensor whose negative values count from the end."""
    call = operator.as_call(result, lambda _, like: like.new_empty(()))
    if call is None or call.op.picks not in ("flat", "leading"):
        return {}
    table = call.arguments["input"]
    if call.op.picks == "flat":
        return {id(call.arguments["index"]): table.numel()}
    if any(index.dtype in (torch.bool, torch.uint8) for index in call.indices):
        return {}
    return dict(zip(map(id, call.arguments["indices"]), table.shape, strict=False))


def _moves(operator: Operator, result: Any) -> list[Move]:
    name = operator.name
    if operator.is_allocation:
        return []
    # PyTorch takes a few oddities that the ops refuse. Those are counted like any other operator.
    with suppress(OperandError):
        if moves := _indexed_moves(operator, result):
            return moves
    if name == "cat" and operator.is_dense:
        return _concatenation(operator, result)
    targets = operator.targets(result)
    pointwise = torch.Tag.pointwise in operator.overload.tags or name in _COPIES
    if pointwise and targets and operator.is_dense:
        return [_pointwise(target, operator.read) for target in targets]
    sources = tuple(map(Reach.whole, operator.read))
    if name in ("_embedding_bag", "_embedding_bag_forward_only"):
        rows = rows_of(operator.arguments["weight"], operator.arguments["indices"])
        sources = (*rows, *sources[1:])
    if not targets:
        return [Move(None, sources, pointwise=False)]
    return [Move(Reach.whole(target), sources, pointwise=False) for target in targets]


def _indexed_moves(operator: Operator, result: Any) -> list[Move]:
    """The moves of an operator that touches what one of the ops would, and otherwise none."""
    name, arguments = operator.name, {**operator.arguments, "alpha": 1}
    if name in ("masked_select", "masked_fill_"):
        tensor, mask = torch.broadcast_tensors(arguments["self"], arguments["mask"])
        arguments |= {"self": tensor, "indices": [mask]}
        name = "index" if name == "masked_select" else "index_put_"
    masks = []
    if name in ("index", "index_put", "index_put_"):
        indices: list[Tensor | None] = []
        for index in arguments["indices"]:
            if index is not None and index.dtype in (torch.bool, torch.uint8):
                masks.append(Reach.whole(index))
                indices += index.nonzero(as_tuple=True)
            else:
                indices.append(index)
        arguments["indices"] = indices
    spelling = operator._replace(name=name, arguments=arguments)
    call = spelling.as_call(result, lambda _, like: like.new_empty(()))
    if call is None or call.op.family not in ("read", "write"):
        return []
    moves = moves_of(call)[0]
    return [*moves, Move(None, tuple(masks), pointwise=False)] if masks else moves


def _pointwise(target: Tensor, sources: Sequence[Tensor]) -> Move:
    spread = tuple(Reach.whole(source.expand(target.shape)) for source in sources)
    return Move(Reach.whole(target), spread, pointwise=True)


def _concatenation(operator: Operator, result: Tensor) -> list[Move]:
    parts = [part for part in operator.arguments["tensors"] if part.numel()]
    dim = operator.arguments.get("dim", 0)
    places = result.split([part.shape[dim] for part in parts], dim) if parts else ()
    return [_pointwise(place, [part]) for place, part in zip(places, parts, strict=True)]
