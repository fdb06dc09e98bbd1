"""Traces a function to an FX graph, and reads that as steps over views of storages.

Values are tensors on the meta device. Each knows its storage, offset and strides, so a view needs
no step of its own, and two values alias exactly when they have one storage.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import make_fx

from runners.kernels.calls import Call, Operator
from runners.kernels.regions.errors import ELSEWHERE, RegionError, summary
from runners.kernels.storage import Storage, placed_like, storage_of, tensors_in, with_tensors
from runners.kernels.tensors import layout_of
from runners.ops.program import Program
from runners.ops.rules import Builder, same_dtype

_FILLS = {"zero": 0, "zeros": 0, "ones": 1, "full": None, "fill": None, "scalar_tensor": None}
_COPIES = ("clone", "copy_", "fill_", "_to_copy", "lift_fresh_copy")


class Copy(NamedTuple):
    """Sets `target` to `source`, broadcast. A fill is the copy of a constant."""

    source: Tensor
    target: Tensor

    @property
    def tensors(self) -> list[Tensor]:
        return [self.source, self.target]

    def lower(self) -> Program:
        source, target = layout_of(self.source, "source"), layout_of(self.target, "target")
        same_dtype("source", source, target.dtype)
        build, rank = Builder(source, target), len(target.shape)
        result = build.writable("target", 1)
        build.emit(target.shape, build.whole(result, rank), build.whole(0, rank))
        return build.program(result)


class Step(NamedTuple):
    name: str
    """The ATen operator's."""
    tensors: list[Tensor]
    """All that it reads or writes."""
    written: list[Tensor]
    work: Call | Copy | None
    """None for an operator that no backend has."""


@dataclass
class Graph:
    inputs: list[Tensor] = field(default_factory=list)
    captured: dict[Storage, Tensor] = field(default_factory=dict)
    """A real tensor in each storage that is neither an input's nor a step's."""
    steps: list[Step] = field(default_factory=list)
    result: Any = None
    """What the function returns, nested as it returns it."""

    def constant(self, value: Any, like: Tensor) -> Tensor:
        """A new 0-d value that holds a number."""
        stand_in = torch.empty((), dtype=like.dtype, device="meta")
        self.captured[storage_of(stand_in)] = torch.tensor(value, dtype=like.dtype)
        return stand_in


def trace(fn: Callable[..., Any], args: Sequence[Tensor]) -> Graph:
    """Follows `fn` for these layouts. No data is read or written."""
    results = []

    def flattened(*tensors: Tensor) -> list[Tensor]:
        results.append(fn(*tensors))
        return list(tensors_in(results))

    try:
        with torch.no_grad():
            tracer = make_fx(flattened, tracing_mode="fake", _allow_non_fake_inputs=True)
            module = tracer(*(tensor.data for tensor in args))
    except Exception as error:
        raise RegionError(
            f"the function cannot be traced ({summary(error)}); keep tensor values out of its "
            f"control flow, or leave this backend out: {ELSEWHERE}"
        ) from error
    graph, outputs = _read(module, args)
    in_order = iter(outputs)
    graph.result = with_tensors(results[0], lambda _: next(in_order))
    return graph


def _read(module: fx.GraphModule, args: Sequence[Tensor]) -> tuple[Graph, list[Tensor]]:
    """The steps of an FX graph, and its outputs.

    Only new tensors take their layout from FX's notes, which do not say what a captured tensor
    aliases. Views are worked out again, from the real tensors onwards.
    """
    on_meta = _to_meta()
    graph = Graph(inputs=list(map(on_meta, args)))
    placeholders = module.graph.find_nodes(op="placeholder")
    values: dict[fx.Node, Any] = dict(zip(placeholders, graph.inputs, strict=True))
    for node in module.graph.nodes:
        given, named = fx.map_arg((node.args, node.kwargs), values.get)
        if node.op == "get_attr" and isinstance(real := attrgetter(node.target)(module), Tensor):
            if real.layout != torch.strided:
                raise NotImplementedError(f"no backend op takes a sparse tensor; {ELSEWHERE}")
            values[node] = on_meta(real)
            graph.captured[storage_of(values[node])] = real.data
        elif node.target is getitem:
            values[node] = getitem(*given)
        elif isinstance(node.target, OpOverload):
            operator, result = Operator.of(node.target, given, named), _noted_value(node)
            if operator.is_view:
                # On an alias, because `t_` and its like change the tensor that they are given.
                values[node] = node.target(given[0].data, *given[1:], **named)
                continue
            in_place = isinstance(result, Tensor) and operator.written
            values[node] = operator.written[0] if in_place else with_tensors(result, on_meta)
            _add_step(graph, operator, values[node])
        elif node.op == "call_function":
            raise NotImplementedError(f"no backend op does {node.name}; {ELSEWHERE}")
    return graph, list(tensors_in(given))


def _to_meta() -> Callable[[Tensor], Tensor]:
    """What turns tensors, real or fake, into meta tensors that alias as they do."""
    memories: dict[Storage, torch.UntypedStorage] = {}

    def on_meta(tensor: Tensor) -> Tensor:
        memory = torch.UntypedStorage(tensor.untyped_storage().nbytes(), device="meta")
        return placed_like(tensor, memories.setdefault(storage_of(tensor), memory))

    return on_meta


def _noted_value(node: fx.Node) -> Any:
    value = node.meta.get("val")
    if isinstance(value, Tensor) and value.layout != torch.strided:
        raise NotImplementedError(f"no backend op does {node.name}, which is sparse; {ELSEWHERE}")
    sizes = [size for tensor in tensors_in(value) for size in tensor.shape]
    if any(isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) for x in (value, *sizes)):
        reason = f"no backend op does {node.name}, which makes a size or a number of data"
        raise NotImplementedError(f"{reason}; {ELSEWHERE}")
    return value


def _add_step(graph: Graph, operator: Operator, result: Any) -> None:
    if operator.is_allocation:
        return
    work = operator.as_call(result, graph.constant) or _as_copy(graph, operator, result)
    if isinstance(work, Copy) and _addresses(work.source) == _addresses(work.target):
        # `x[:2] *= w` ends by assigning the slice to itself.
        return
    factor = operator.arguments.get("other")
    if isinstance(work, Call) and isinstance(factor, int | float):
        _check_factor(factor, result.dtype)
    written = operator.targets(result)
    tensors = work.tensors if work else operator.read + written
    graph.steps.append(Step(operator.name, tensors, written, work))


def _addresses(tensor: Tensor) -> tuple[Any, ...]:
    placement = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
    return storage_of(tensor), placement, tensor.is_conj(), tensor.is_neg()


def _check_factor(factor: float, dtype: torch.dtype) -> None:
    """Eager multiplies by a number in a wider dtype; a backend gets it in the data's own."""
    if dtype.is_floating_point:
        held = torch.tensor(factor, dtype=dtype).item()
        if abs(held - factor) > torch.finfo(dtype).eps * abs(factor):
            raise NotImplementedError(f"no backend op does mul by {factor} in {dtype}; {ELSEWHERE}")


def _as_copy(graph: Graph, operator: Operator, result: Tensor) -> Copy | None:
    if operator.name in _COPIES and operator.read:
        return Copy(operator.read[0], result)
    kind = operator.name.removeprefix("new_").removesuffix("_like").removesuffix("_")
    if kind in _FILLS and not operator.read:
        named = (operator.arguments.get(name) for name in ("fill_value", "value", "s"))
        value = next(value for value in (_FILLS[kind], *named) if value is not None)
        return Copy(graph.constant(value, result), result)
    return None
