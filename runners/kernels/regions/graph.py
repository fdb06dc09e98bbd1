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
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from runners.kernels.calls import Call, Operator
from runners.kernels.regions.decompositions import decompositions
from runners.kernels.regions.errors import ELSEWHERE, summary
from runners.kernels.regions.works import work_of
from runners.kernels.storage import Storage, placed_like, storage_of, tensors_in, with_tensors
from runners.ops import OPS


class Step(NamedTuple):
    name: str
    """The ATen operator's."""
    tensors: list[Tensor]
    """All that it reads or writes."""
    written: list[Tensor]
    work: Call | None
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
        return self.capture(torch.tensor(value, dtype=like.dtype))

    def capture(self, tensor: Tensor) -> Tensor:
        stand_in = torch.empty_like(tensor, device="meta")
        self.captured[storage_of(stand_in)] = tensor
        return stand_in


def trace(fn: Callable[..., Any], args: Sequence[Tensor], as_written: bool = False) -> Graph:
    """Follows `fn` for these layouts. No data is read or written.

    Unless it is wanted `as_written`, operators that no backend has become ones that they have.
    """
    results, table = [], {} if as_written else decompositions()

    def flattened(*tensors: Tensor) -> list[Tensor]:
        results.append(fn(*tensors))
        return list(tensors_in(results))

    try:
        with torch.no_grad():
            tracer = make_fx(flattened, table, tracing_mode="fake", _allow_non_fake_inputs=True)
            module = tracer(*(tensor.data for tensor in args))
    except GuardOnDataDependentSymNode as error:
        reason = "its control flow or its sizes depend on the values in a tensor"
        raise NotImplementedError(
            f"the function cannot be traced: {reason}; {ELSEWHERE}"
        ) from error
    except Exception as error:
        reason = f"it needs real data, as NumPy and compiled extensions do ({summary(error)})"
        raise NotImplementedError(
            f"the function cannot be traced: {reason}; {ELSEWHERE}"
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
    work = work_of(operator, result, graph.constant)
    if operator.name == "arange":
        counted = operator.overload(**operator.arguments)
        work = Call(OPS["copy"], {"input": graph.capture(counted), "out": result})
    if work and work.op.name == "copy" and _addresses(work.tensors[0]) == _addresses(result):
        # `x[:2] *= w` ends by assigning the slice to itself.
        return
    written = operator.targets(result)
    tensors = work.tensors if work else operator.read + written
    graph.steps.append(Step(operator.name, tensors, written, work))


def _addresses(tensor: Tensor) -> tuple[Any, ...]:
    placement = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
    return storage_of(tensor), placement, tensor.is_conj(), tensor.is_neg()
