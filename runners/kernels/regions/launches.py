"""A region's work as fused kernels, each a program of its own on views of the graph's values."""

from collections.abc import Hashable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runners.kernels.calls import Call
from runners.kernels.regions.chain import Chain, Start
from runners.kernels.regions.fusion import fuse
from runners.kernels.regions.graph import Graph
from runners.kernels.regions.works import program_of
from runners.kernels.storage import storage_of, tensors_in
from runners.kernels.tensors import layout_of, torch_dtype
from runners.ops.layout import Layout
from runners.ops.program import Access, Extra, Lookup, Pass, Program, starts_with_mean


class FusedPass(NamedTuple):
    """A program of one pass or of one mean, and the values that are its arguments."""

    program: Program
    tensors: list[Tensor]

    @property
    def written(self) -> list[Tensor]:
        return [self.tensors[self.program.result]]


def fused_passes(graph: Graph, works: Sequence[Call]) -> list[FusedPass]:
    """The work of the graph's steps, as kernels to run in order."""
    chain, values = Chain(), dict[Hashable, Tensor]()
    for work in _with_constant_scales(graph, works):
        values.update((storage_of(tensor).cdata, tensor) for tensor in work.tensors)
        starts = [Start(storage_of(t).cdata, int(t.storage_offset())) for t in work.tensors]
        chain.add(program_of(work), starts)
    for memory, (layout, constant) in chain.extras.items():
        extra = torch.empty(layout.span, dtype=torch_dtype(layout.dtype), device="meta")
        values[memory] = extra if constant is None else graph.constant(constant, extra)
    lasting = [*graph.captured, *map(storage_of, tensors_in([graph.inputs, graph.result]))]
    fuse(chain, {storage.cdata for storage in lasting})
    kernels, passes = [], chain.passes
    while passes:
        # A mean's four passes stay in one program, whose kernel need not round the sums first.
        is_narrow = chain.dtype(passes[0].target) in ("f16", "bf16")
        count = 4 if is_narrow and starts_with_mean(passes) else 1
        kernels.append(_kernel(passes[:count], chain, values))
        del passes[:count]
    return kernels


def _with_constant_scales(graph: Graph, works: Sequence[Call]) -> Iterator[Call]:
    """Makes a 0-d tensor of a number that scales a read at indices, where that loses no digit.

    The two are then a product, whose CPU kernel is 1.5 times as quick as an expression's.
    """
    read = {storage_of(work.tensors[-1]) for work in works if work.op.family == "read"}
    for work in works:
        lhs, rhs = work.tensors[0], work.arguments.get("rhs")
        scales = work.op.name in ("mul", "mul_") and isinstance(rhs, float | int)
        if scales and lhs.dtype in (torch.float32, torch.float64) and storage_of(lhs) in read:
            work = Call(work.op, work.arguments | {"rhs": graph.constant(rhs, lhs)})
        yield work


def _kernel(steps: Sequence[Pass], chain: Chain, values: dict[Hashable, Tensor]) -> FusedPass:
    """Gives each operand the tightest view that holds it, so that overlap checks are exact."""
    tensors: list[Tensor] = []
    known: dict[int, int] = {}

    def own(step: Pass, part: Any, access: Access) -> Any:
        if part.slot in known:
            return part._replace(slot=known[part.slot], offset=0)
        lowest, axes = _hull(step, part, access)
        view = torch.empty(0, dtype=torch_dtype(chain.dtype(part)), device="meta")
        memory = values[chain.memory(part)].untyped_storage()
        tensors.append(view.set_(memory, lowest, [n for n, _ in axes], [s for _, s in axes]))
        return part._replace(slot=len(tensors) - 1, offset=part.offset - lowest)

    def placed(step: Pass) -> Pass:
        def whole(access: Access) -> Access:
            lookups = tuple(own(step, lookup, access) for lookup in access.lookups)
            moved: Access = own(step, access, access)
            return moved._replace(lookups=lookups)

        def factor(access: Access) -> Access:
            if access.slot == step.target.slot and access.is_placed_as(step.target) and in_place:
                return access._replace(slot=target.slot, offset=target.offset)
            return whole(access)

        target, in_place = whole(step.target), not (step.is_shared or step.target.lookups)
        factors, segments = tuple(map(factor, step.factors)), step.segments and whole(step.segments)
        return step._replace(target=target, factors=factors, segments=segments)

    passes = [placed(steps[0])]
    result, extras = passes[0].target.slot, []
    if len(steps) > 1:
        # The counts come after three more arguments: the fill's value, the tally's, and its index.
        known |= {steps[0].target.slot: result, steps[1].target.slot: len(tensors) + 3}
        extras.append(Extra(Layout.dense((prod(steps[1].shape),), "i64")))
        passes += map(placed, steps[1:])
    layouts = tuple(map(layout_of, tensors))
    return FusedPass(Program(layouts, tuple(extras), tuple(passes), result), tensors)


def _hull(step: Pass, part: Access | Lookup, access: Access) -> tuple[int, list[tuple[int, int]]]:
    """The lowest offset that `part` of `access` reaches, and its (extent, stride) axes."""
    offset, axes = step.fenced(part, access.windows)
    return offset + sum((n - 1) * s for n, s in axes if s < 0), [(n, abs(s)) for n, s in axes]
