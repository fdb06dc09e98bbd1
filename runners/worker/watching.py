"""Runs a function in eager PyTorch, shows each operator to a watcher, and undoes its writes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from runners.kernels.calls import Operator
from runners.kernels.storage import Storage, storage_of, tensors_in, unexpanded


def _placement(tensor: Tensor) -> tuple[object, ...]:
    return storage_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()


class Watcher(TorchDispatchMode):
    """Subclasses say what to do around each operator that is not a mere view."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.existing: set[Storage] = set()
        """Storages that the function did not make: arguments, parameters, captured tensors."""
        self.restrides = False
        """Whether the function changed an argument's own layout."""
        self._made: set[Storage] = set()
        self._overwritten: list[tuple[Tensor, Tensor]] = []

    def around(self, operator: Operator, execute: Callable[[], Any]) -> Any:
        """Calls `execute` once and returns its result."""
        raise NotImplementedError

    def call(self, fn: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Calls `fn`. Its writes to existing tensors stay until `undo`."""
        self.existing.update(map(storage_of, tensors_in(args)))
        # Aliases, so that the caller's tensors keep their shapes and version counters.
        aliases = tree_map_only(Tensor, lambda tensor: tensor.data, list(args))
        with torch.no_grad(), self:
            result = fn(*aliases)
        pairs = zip(tensors_in(args), tensors_in(aliases), strict=True)
        self.restrides = any(_placement(given) != _placement(alias) for given, alias in pairs)
        return result

    def undo(self) -> None:
        while self._overwritten:
            view, values = self._overwritten.pop()
            view.copy_(values)

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        operator = Operator.of(func, args, kwargs)
        given = set(map(storage_of, tensors_in(operator.arguments)))
        if operator.name == "lift_fresh":
            # A literal such as torch.tensor(2.0), which is built before any operator sees it.
            self._made |= given
        self.existing |= given - self._made
        if operator.is_view:
            return func(*args, **kwargs)
        for tensor in operator.written:
            if storage_of(tensor) in self.existing:
                view = unexpanded(tensor.data)
                self._overwritten.append((view, view.clone()))
        result = self.around(operator, lambda: func(*args, **kwargs))
        self._made |= set(map(storage_of, tensors_in(result))) - given
        return result
