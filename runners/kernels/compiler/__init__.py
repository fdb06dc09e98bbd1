"""A backend for `torch.compile`: our fused kernels where they reach, and PyTorch for the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch._functorch.partitioners import min_cut_rematerialization_partition

from runners.kernels.compiler.grouping import KernelsFor, regrouped
from runners.kernels.compiler.in_place import accumulate_products, update_inputs_in_place
from runners.kernels.regions.decompositions import decompositions, where_possible


def compiled(
    module: fx.GraphModule, examples: Sequence[Any], kernels: KernelsFor, **settings: Any
) -> Callable[..., Any]:
    """What Dynamo calls in the place of `module`, forwards and backwards."""

    def lowered(graph: fx.GraphModule, inputs: list[Any], inference: bool = False) -> Any:
        accumulate_products(graph.graph)
        if inference:
            update_inputs_in_place(graph.graph)
        return boxed_nop(regrouped(graph, kernels), inputs)

    own = {torch.ops.aten.index_select.default: partial(where_possible, _as_gather)}
    backend = aot_autograd(
        fw_compiler=lowered,
        inference_compiler=partial(lowered, inference=True),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions() | own,
        keep_inference_input_mutations=True,
    )
    return backend(module, examples, **settings)


def _as_gather(x: Tensor, dim: int, index: Tensor) -> Any:
    """The partitioner recomputes a `gather` for the backward pass, but stores an `index_select`."""
    if not x.ndim or index.ndim != 1:
        return NotImplemented
    dim %= x.ndim
    along = index[(None,) * dim + (slice(None),) + (None,) * (x.ndim - dim - 1)]
    return x.gather(dim, along.expand(*x.shape[:dim], -1, *x.shape[dim + 1 :]))
