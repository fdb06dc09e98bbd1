"""A region's steps as calls of a backend that has a function for each op."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from runners.kernels.calls import Call
from runners.kernels.regions.errors import ELSEWHERE
from runners.kernels.regions.graph import Graph
from runners.ops import OPS


class Invocation(NamedTuple):
    """A function, and its arguments with the graph's values for tensors."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: dict[str, Any]


def invocations(work: Call, graph: Graph, backend: Any) -> Iterator[Invocation]:
    """Adds to `graph` the constants that they need."""
    for call in _with_ops_alone(work, graph):
        op, name = call.op, call.op.name
        if name not in OPS:
            raise NotImplementedError(f"no backend op does {name}; {ELSEWHERE}")
        if not hasattr(backend, name):
            reason = f"the backend has no function `{name}`, which the region needs"
            raise NotImplementedError(reason)
        arguments = indexed_axes_first(call) if op.picks == "leading" else call.arguments
        yield Invocation(getattr(backend, name), *op.split(arguments))


def _with_ops_alone(work: Call, graph: Graph) -> Iterator[Call]:
    """Moves become copies, and `x *= w` is `mul` with `x` for `out`."""
    # Tuples, as in a case. FX has a kind of list of its own.
    op, named = work.op, work.arguments
    given: dict[str, Any] = {k: (*v,) if isinstance(v, list) else v for k, v in named.items()}
    if op.family == "elementwise" and op.in_place:
        op, given = OPS[op.name.removesuffix("_")], given | {"out": given["lhs"]}
    out: Any = given.get("out")
    match op.name:
        case "fill" | "copy":
            source = given["input"] if op.name == "copy" else graph.constant(given["value"], out)
            yield Call(OPS["copy"], {"input": source.expand_as(out), "out": out})
        case "cat":
            parts = [part for part in given["inputs"] if part.numel()]
            lengths = [part.shape[given["dim"]] for part in parts]
            for part, place in zip(parts, parts and out.split(lengths, given["dim"]), strict=True):
                yield Call(OPS["copy"], {"input": part, "out": place})
        case "flip" if out.ndim and given["dims"]:
            dims, front = given["dims"], list(range(len(given["dims"])))
            source, out = given["input"].movedim(dims, front), out.movedim(dims, front)
            backwards = [graph.capture(torch.arange(n).flip(0)) for n in out.shape[: len(dims)]]
            indices = [at.view(-1, *[1] * (len(dims) - 1 - k)) for k, at in enumerate(backwards)]
            yield Call(OPS["index"], {"input": source, "indices": indices, "out": out})
        case "flip":
            yield Call(OPS["copy"], {"input": given["input"], "out": out})
        case "mul" if given["lhs"].dtype == out.dtype and _holds(out.dtype, given["rhs"]):
            yield Call(op, given | {"rhs": graph.constant(given["rhs"], out)})
        case _:
            yield Call(op, given)


def _holds(dtype: torch.dtype, factor: Any) -> bool:
    """Whether `factor` is a number that survives as a 0-d tensor, which every `mul` takes."""
    if isinstance(factor, torch.Tensor):
        return False
    if not (dtype.is_floating_point or dtype.is_complex):
        return dtype != torch.bool and torch.iinfo(dtype).min <= factor <= torch.iinfo(dtype).max
    kept = torch.tensor(factor, dtype=torch.complex128 if dtype.is_complex else torch.float64)
    return bool(abs(kept.to(dtype).item() - factor) <= torch.finfo(dtype).eps * abs(factor))


def indexed_axes_first(call: Call) -> dict[str, Any]:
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
