"""The calls of a program that runs here."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import cache
from statistics import median_low
from time import thread_time
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from runners.capture.findings import SETUP, Findings, Group, LeftOut, Spelling
from runners.capture.functions import try_on_cpu
from runners.capture.gpu_times import kernel_times, marked
from runners.capture.makers import Makers
from runners.capture.spelling import group_of, is_composite, is_free, is_plain, screen
from runners.kernels.calls import Operator
from runners.kernels.storage import storage_of

_LAZY_VIEWS = (DispatchKey.Conjugate, DispatchKey.Negative, DispatchKey.ZeroTensor)
"""A mode turns these off, and an operator that conjugates inside, like `pinv`, is then wrong."""
_is_composite = cache(is_composite)


def watch(program: Callable[[], Any]) -> tuple[Any, Findings]:
    """Runs `program` once. Returns its result, and the calls that it made."""
    profiled = torch.cuda.is_available() and not torch._C._autograd._profiler_enabled()
    watcher = _Watcher(Makers(inspect.currentframe()), profiled)
    on_gpu: dict[int, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        if profiled:
            stack.enter_context(kernel_times(on_gpu))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(watcher)
        result = program()
    groups = [group for group in watcher.groups.values() if group.outcome != SETUP]
    device = "cuda" if any(group.device == "cuda" for group in groups) else "cpu"
    times = on_gpu if device == "cuda" else watcher.host_times
    for key, group in watcher.groups.items():
        # The median leaves out what only a first call pays.
        group.time = group.calls * median_low(times.get(watcher.numbers[key]) or [0.0])
        if group.device != device and group.outcome != SETUP:
            group.outcome, group.time = f"on {group.device}, beside a program on {device}", 0.0
    timed = any(group.time for group in groups)
    for group in groups:
        if not timed and group.device == device:
            group.time = group.estimate
    return result, Findings(list(watcher.groups.values()), device, timed, torch.get_num_threads())


class _Watcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, makers: Makers, profiled: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._makers, self._profiled = makers, profiled
        self.groups: dict[Hashable, Group] = {}
        self.numbers: dict[Hashable, int] = {}
        self.host_times: dict[int, list[float]] = defaultdict(list)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with ExitStack() as guards:
            for key in _LAZY_VIEWS:
                guards.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
            # Reading an index while a CUDA graph is being recorded would spoil the graph.
            in_graph = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
            if in_graph or not isinstance(func, OpOverload):
                return func(*args, **(kwargs or {}))
            return self._call(func, args, kwargs or {})

    def _call(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operator = Operator.of(func, args, kwargs)
        leaves = tree_leaves(operator.arguments)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if _is_composite(func) and all(map(is_plain, tensors)):  # only in inference mode
            with self:
                return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        maker = self._makers.current()
        if is_free(operator) or func.namespace in ("profiler", "prim"):
            return func(*args, **kwargs)
        key = (func, maker is None, *operator.arguments, *_traits(leaves))
        number = self.numbers.setdefault(key, len(self.numbers))
        with marked(number) if self._profiled else nullcontext():
            start = thread_time()  # which other programs do not stretch
            result = func(*args, **kwargs)
            self.host_times[number].append((thread_time() - start) * 1e6)
        if key not in self.groups:
            self.groups[key] = _described(operator, result, tensors, maker is None)
        self.groups[key].makers[maker or ""] += 1
        return result


def _traits(leaves: list[Any]) -> Iterator[Hashable]:
    """What like calls have in common: layouts, numbers, and which operands are the same memory."""
    places: dict[Any, int] = {}
    for leaf in leaves:
        if isinstance(leaf, Tensor) and is_plain(leaf):
            place = places.setdefault((storage_of(leaf), leaf.storage_offset()), len(places))
            yield leaf.shape, leaf.stride(), leaf.dtype, leaf.device.type, place
        else:
            yield repr(type(leaf) if isinstance(leaf, Tensor | torch.Generator) else leaf)


def _described(operator: Operator, result: Any, tensors: list[Tensor], building: bool) -> Group:
    used = [leaf for leaf in (*tensors, *tree_leaves(result)) if isinstance(leaf, Tensor)]
    device = next((t.device.type for t in used if t.device.type != "cpu"), "cpu")
    try:
        if building:
            raise LeftOut(SETUP)
        screen(operator)
        if not all(map(is_plain, used)):
            raise LeftOut("on tensors that are sparse, nested or of a subclass")
        group = group_of(operator, result)
        if device == "cuda" and isinstance(group.outcome, Spelling) and group.outcome.body:
            try_on_cpu(operator)
    except LeftOut as reason:
        group = Group(operator.name, str(reason))
    group.device = device
    return group
