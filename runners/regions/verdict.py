"""Whether what a backend made of a region is a legal outcome of the function."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor

from runners.regions.rounding import Contest, Rounding, magnitude
from runners.storage import placed_like, storage_of, tensors_in, unexpanded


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
    for quality in ("shape", "dtype"):
        if getattr(got, quality) != getattr(expected, quality):
            return (
                f"`{name}` has {quality} {getattr(got, quality)}, not {getattr(expected, quality)}"
            )
    got = got.detach().to(expected.device)
    if torch.equal(got, expected):
        return None
    if contest := rounding.contests.get(storage_of(expected)):
        _settle(contest, got, expected, rounding)
    legal = _close(got, expected, rounding.error(expected))
    if legal.all():
        return None
    first = torch.unravel_index(legal.flatten().byte().argmin(), legal.shape or (1,))
    at = tuple(map(int, first))[: got.ndim]
    return (
        f"`{name}` is {got[at].item()} at {list(at)}; expected {expected[at].item()} "
        f"({int((~legal).sum())} of {legal.numel()} elements are wrong)"
    )


def _close(got: Tensor, expected: Tensor, error: Tensor) -> Tensor:
    same = (got == expected) | (got.isnan() & expected.isnan())
    # Eager's value and the backend's may each be `error` from the exact one.
    allowed = 2 * error.nan_to_num(0.0, inf)
    difference = got != expected if got.dtype == torch.bool else got - expected
    return same | ((magnitude(difference) <= allowed) & (expected.isfinite() | (allowed == inf)))


def _settle(contest: Contest, got: Tensor, expected: Tensor, rounding: Rounding) -> None:
    """Lets an element with several candidates differ only by holding another of them."""
    memory = expected.untyped_storage().clone()
    stored = unexpanded(placed_like(expected, memory))
    stored.copy_(got[tuple(map(slice, stored.shape))])
    held = contest.indexing.read(placed_like(contest.target, memory))
    matches = _close(held, contest.candidates, contest.candidate_errors)
    error = rounding.error(contest.target)
    found = contest.indexing.add(torch.zeros_like(error), matches.to(error.dtype)) > 0
    settled = torch.where(contest.contested, torch.where(found, inf, 0.0), error)
    rounding.set_error(contest.target, settled)
