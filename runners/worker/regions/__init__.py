"""Regions: a user's own PyTorch function as a benchmark case.

Tracing is imported late, since a backend's own Python may lack the NumPy that it needs.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from runners.kernels.regions.errors import RegionError, summary
from runners.kernels.storage import storage_of
from runners.worker.regions.loading import function_of, load, of_tensors

if TYPE_CHECKING:
    from runners.worker.traffic import Traffic

__all__ = ["Account", "RegionError", "account", "bind", "function_of", "load", "of_tensors"]


@dataclass(frozen=True)
class Account:
    traffic: "Traffic"
    naive_bytes: int
    unfused_bytes: int
    temp_bytes: int | None
    temp_bytes_no_reuse: int | None
    """Those of the graph before any fusion, or None for a function that cannot be traced."""
    mutated: tuple[int, ...]
    """The positions of the arguments that it writes."""
    borrowed: tuple[int, ...] = ()
    """Which of its results are views of what existed before."""
    wrapping: dict[int, int] = field(default_factory=dict)
    """The arguments whose every use counts a negative index from the end, with that extent."""
    plain: bool = False
    """Whether an infinity among its arguments has one right outcome, however it is spelled."""


def account(fn: Callable[..., Any], args: Sequence[Tensor]) -> Account:
    """What `fn(*args)` moves and changes. The arguments are left as they were."""
    from runners.kernels.regions.graph import trace
    from runners.kernels.regions.slots import plan_slots
    from runners.worker.traffic.recording import record

    random_state = torch.get_rng_state()
    try:
        recording = record(fn, args)
    except Exception as error:
        message = f"the function fails in eager PyTorch ({summary(error)}); check it and its `args`"
        raise RegionError(message) from error
    if not torch.equal(random_state, torch.get_rng_state()):
        raise RegionError("the function draws random numbers; pass those in `args`")
    if recording.restrides:
        raise RegionError(
            "the function changes the shape or strides of an argument itself, as `x.t_()` does, so "
            "no two calls would be alike; take a view instead, as in `x = x.t()`"
        )
    changed = {view.storage for view in recording.mutated}
    if changed - set(map(storage_of, args)):
        # Such state can be neither reset between backends nor checked.
        raise RegionError("the function writes to a tensor that it keeps; pass that in `args`")
    if not changed and not recording.outputs:
        raise RegionError("the function leaves nothing to check; return its result as a tensor")
    temporaries: tuple[int | None, int | None] = (None, None)
    with suppress(RegionError, NotImplementedError):
        graph = trace(fn, args, as_written=True)
        plan = plan_slots(graph, graph.steps)
        temporaries = (plan.temp_bytes, plan.temp_bytes_no_reuse)
    mutated = tuple(at for at, tensor in enumerate(args) if storage_of(tensor) in changed)
    counts = (recording.traffic, recording.naive_bytes, recording.unfused_bytes)
    borrowed = tuple(
        at for at, v in enumerate(recording.outputs) if v.storage in recording.existing
    )
    extents = {at: recording.wraps.get(storage_of(tensor)) for at, tensor in enumerate(args)}
    wrapping = {at: extent for at, extent in extents.items() if extent}
    return Account(*counts, *temporaries, mutated, borrowed, wrapping, recording.plain)


def bind(
    fn: Callable[..., Any], args: Sequence[Tensor], backend: Any, allocate: bool = False
) -> Callable[..., Any]:
    """`fn` as `backend` runs it, for arguments laid out like `args`.

    Raises `NotImplementedError`, naming the op, if the backend lacks one that `fn` needs.
    """
    if hasattr(backend, "region"):
        whole: Callable[..., Any] = backend.region(fn)
        return whole
    from runners.kernels.regions.graph import trace
    from runners.kernels.regions.lowering import Lowered

    return Lowered(trace(fn, args), args, backend, allocate)
