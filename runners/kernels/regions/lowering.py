"""A graph as calls of one backend, on buffers that are allocated once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from runners.kernels.calls import Call
from runners.kernels.dispatch import Kernels
from runners.kernels.regions.errors import ELSEWHERE
from runners.kernels.regions.fusion import fuse
from runners.kernels.regions.graph import Copy, Graph, Step
from runners.kernels.regions.slots import plan_slots
from runners.kernels.storage import Storage, placed_like, storage_of, with_tensors
from runners.ops import OperandError


class Invocation(NamedTuple):
    """A function, and its arguments with the graph's values for tensors."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: dict[str, Any]


class Lowered:
    """Runs a graph on tensors laid out like `args`. Each call overwrites the last one's results."""

    def __init__(self, graph: Graph, args: Sequence[Tensor], backend: Any) -> None:
        works = _supported_work(graph.steps)
        kernels = getattr(backend, "KERNELS", None)
        if isinstance(kernels, Kernels):
            fused = fuse(graph, works)
            self.plan = plan_slots(graph, fused)
            self.launches = [Invocation(kernels.bind(k.program), k.tensors, {}) for k in fused]
        else:
            self.plan = plan_slots(graph, graph.steps)
            self.launches = [_launch(work, backend) for work in works]
        self._graph = graph
        self._memories = self._allocate(args[0].device)
        self._layouts = _layouts(args)
        self._attach([tensor.untyped_storage() for tensor in args])

    def __call__(self, *args: Tensor) -> Any:
        if _layouts(args) != self._layouts:
            raise ValueError("the arguments are laid out unlike those that were traced; bind again")
        memories = [tensor.untyped_storage() for tensor in args]
        if memories != self._attached:
            self._attach(memories)
        for call in self._calls:
            call()
        return self._result

    def _allocate(self, device: torch.device) -> dict[Storage, UntypedStorage]:
        """The memory of every value but the inputs. Zeroing it maps its pages."""
        slots = [torch.zeros(size, dtype=torch.uint8, device=device) for size in self.plan.sizes]
        memories = {}
        for storage, tensor in self._graph.captured.items():
            whole = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
            memories[storage] = whole.to(device).untyped_storage()
        for storage, place in self.plan.places.items():
            if place.slot is not None:
                memories[storage] = slots[place.slot].untyped_storage()
        return memories

    def _attach(self, inputs: list[UntypedStorage]) -> None:
        """Makes the graph's views, with its inputs in these storages."""
        traced = list(map(storage_of, self._graph.inputs))
        if list(map(inputs.index, inputs)) != list(map(traced.index, traced)):
            raise ValueError("the arguments share memory unlike those that were traced; bind again")
        memories = self._memories | dict(zip(traced, inputs, strict=True))

        def real(value: Any) -> Any:
            return with_tensors(value, lambda t: placed_like(t, memories[storage_of(t)]))

        self._calls = [partial(f, *real(args), **real(named)) for f, args, named in self.launches]
        self._result = real(self._graph.result)
        self._attached = inputs


def _layouts(args: Sequence[Tensor]) -> list[Any]:
    return [
        (t.shape, t.stride(), t.storage_offset(), t.dtype, t.device, t.is_conj(), t.is_neg())
        for t in args
    ]


def _supported_work(steps: Sequence[Step]) -> list[Call | Copy]:
    if foreign := dict.fromkeys(step.name for step in steps if step.work is None):
        raise NotImplementedError(f"no backend op does {', '.join(foreign)}; {ELSEWHERE}")
    works = [step.work for step in steps if step.work is not None]
    for step, work in zip(steps, works, strict=True):
        try:
            work.lower()
        except OperandError as error:
            raise NotImplementedError(f"no backend op does this {step.name} ({error})") from error
    return works


def _launch(work: Call | Copy, backend: Any) -> Invocation:
    if isinstance(work, Copy):
        # Backends have no op that fills or copies.
        return Invocation(Tensor.copy_, (work.target, work.source), {})
    op = work.op
    if not hasattr(backend, op.name):
        raise NotImplementedError(f"the backend has no function `{op.name}` for this region")
    arguments = _indexed_axes_first(work) if op.picks == "leading" else work.arguments
    return Invocation(getattr(backend, op.name), *op.split(arguments))


def _indexed_axes_first(call: Call) -> dict[str, Any]:
    """The arguments of `x[:, i]` as those of `x.T[i].T`: a backend's indices are all tensors."""
    arguments = dict(call.arguments)
    given = {axis: index for axis, index in enumerate(arguments["indices"]) if index is not None}
    axes, front = list(given), list(range(len(given)))
    arguments["indices"] = tuple(given.values())
    arguments["input"] = arguments["input"].movedim(axes, front)
    if call.op.family == "write" and not call.op.in_place:
        arguments["out"] = arguments["out"].movedim(axes, front)
    if axes[0] and axes[-1] - axes[0] == len(axes) - 1:
        # Only adjacent indices leave their axes in place; others come first already.
        block = max(index.ndim for index in given.values())
        rank = arguments["input"].ndim - len(axes) + block
        name = "out" if call.op.family == "read" else "source"
        picked = arguments[name][(None,) * (rank - arguments[name].ndim)]
        arguments[name] = picked.movedim([axes[0] + at for at in range(block)], list(range(block)))
    return arguments
