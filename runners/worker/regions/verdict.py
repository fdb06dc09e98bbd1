"""Whether what a backend made of a region is a legal outcome of the function."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from runners.kernels.storage import storage_of, tensors_in
from runners.worker.regions.bounds import agree
from runners.worker.regions.rounding import Rounding


def verify(
    fn: Callable[..., Any],
    args_before: Sequence[Tensor],
    args_after: Sequence[Tensor],
    outputs: Any,
) -> str | None:
    """Why `outputs` and `args_after` cannot be the work of `fn(*args_before)`, if they cannot."""
    rounding = Rounding()
    try:
        expected = list(tensors_in(rounding.call(fn, args_before)))
        got = list(tensors_in(outputs))
        if len(got) != len(expected):
            return f"returned {len(got)} tensors, not {len(expected)}"
        names = [f"result[{at}]" if len(got) > 1 else "result" for at in range(len(got))]
        names += [f"args[{at}]" for at in range(len(args_before))]
        for triple in zip(names, [*got, *args_after], [*expected, *args_before], strict=True):
            if problem := _problem(*triple, rounding):
                return problem
        return None
    finally:
        rounding.undo()


def _problem(name: str, got: Tensor, expected: Tensor, rounding: Rounding) -> str | None:
    if got.shape != expected.shape:
        return f"`{name}` has shape {tuple(got.shape)}, not {tuple(expected.shape)}"
    if got.dtype != expected.dtype:
        return f"`{name}` has dtype {got.dtype}, not {expected.dtype}"
    got = got.detach().to(expected.device)
    if torch.equal(got, expected):
        return None
    if repeats := rounding.duplicates.get(storage_of(expected)):
        repeats.settle(got, expected, rounding.bounds)
    legal = agree(got, expected, rounding.bounds[expected])
    if legal.all():
        return None
    first = torch.unravel_index(legal.flatten().byte().argmin(), legal.shape or (1,))
    at = tuple(map(int, first))[: got.ndim]
    return (
        f"`{name}` is {got[at].item()} at {list(at)}; expected {expected[at].item()} "
        f"({int((~legal).sum())} of {legal.numel()} elements are wrong)"
    )
