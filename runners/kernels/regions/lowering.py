"""A graph as calls of one backend, on planned buffers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from runners.kernels.binding import bound_call
from runners.kernels.calls import Call
from runners.kernels.dispatch import Kernels
from runners.kernels.regions.errors import ELSEWHERE
from runners.kernels.regions.graph import Graph, Step
from runners.kernels.regions.invocations import Invocation, invocations
from runners.kernels.regions.launches import fused_passes
from runners.kernels.regions.slots import plan_slots
from runners.kernels.regions.works import program_of
from runners.kernels.storage import placed_like, storage_of, with_tensors
from runners.ops import OperandError


class Lowered:
    """Runs a graph on tensors laid out like `args`.

    Each call overwrites the last one's results, unless it is to `allocate` its memory anew.
    """

    def __init__(
        self, graph: Graph, args: Sequence[Tensor], backend: Any, allocate: bool = False
    ) -> None:
        works = _supported_work(graph.steps)
        kernels: Any = getattr(backend, "KERNELS", None)
        if type(kernels).__name__ == Kernels.__name__:  # by name: it may be another build's
            fused = fused_passes(graph, works)
            self.plan = plan_slots(graph, fused)
            self.launches = [Invocation(kernels.bind(k.program), k.tensors, {}) for k in fused]
        else:
            self.launches = [call for work in works for call in invocations(work, graph, backend)]
            self.plan = plan_slots(graph, graph.steps)
        self._graph, self._allocates, self._device = graph, allocate, args[0].device
        self._constants = {
            storage: tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
            for storage, tensor in graph.captured.items()
        }
        self._constants = {key: whole.to(self._device) for key, whole in self._constants.items()}
        self._layouts = _layouts(args)
        self._attach([tensor.untyped_storage() for tensor in args])

    def __call__(self, *args: Tensor) -> Any:
        if _layouts(args) != self._layouts:
            raise ValueError("the arguments are laid out unlike those that were traced; bind again")
        memories = [tensor.untyped_storage() for tensor in args]
        if memories != self._attached:
            self._attach(memories)
        calls, result = self._ready or self._prepare()
        for call in calls:
            call()
        return result

    def _attach(self, inputs: list[UntypedStorage]) -> None:
        traced = list(map(storage_of, self._graph.inputs))
        if list(map(inputs.index, inputs)) != list(map(traced.index, traced)):
            raise ValueError("the arguments share memory unlike those that were traced; bind again")
        self._memories = {key: whole.untyped_storage() for key, whole in self._constants.items()}
        self._memories |= dict(zip(traced, inputs, strict=True))
        self._attached = inputs
        self._ready = None if self._allocates else self._prepare()

    def _prepare(self) -> tuple[list[Callable[[], Any]], Any]:
        """The calls and the result, on new memory for every slot."""
        slots = [UntypedStorage(size, device=self._device) for size in self.plan.sizes]

        def placed(value: Any) -> Any:
            if isinstance(value, Tensor):
                slot = self.plan.places[storage := storage_of(value)].slot
                return placed_like(value, self._memories[storage] if slot is None else slots[slot])
            if type(value) in (list, tuple):
                return type(value)(map(placed, value))
            return (
                value
                if value is None or isinstance(value, int | float | complex | str)
                else with_tensors(value, placed)
            )

        calls = [
            bound_call(function, placed(args), {name: placed(each) for name, each in named.items()})
            for function, args, named in self.launches
        ]
        return calls, placed(self._graph.result)


def _layouts(args: Sequence[Tensor]) -> list[Any]:
    return [
        (t.shape, t.stride(), t.storage_offset(), t.dtype, t.device, t.is_conj(), t.is_neg())
        for t in args
    ]


def _supported_work(steps: Sequence[Step]) -> list[Call]:
    if foreign := dict.fromkeys(step.name for step in steps if step.work is None):
        raise NotImplementedError(f"no backend op does {', '.join(foreign)}; {ELSEWHERE}")
    works = [step.work for step in steps if step.work is not None]
    for step, work in zip(steps, works, strict=True):
        try:
            program_of(work)
        except OperandError as error:
            raise NotImplementedError(f"no backend op does this {step.name} ({error})") from error
    return works
