"""The one rule for results that are rounded: not much less accurate than PyTorch on that device.

Errors are taken against a run in f64. Another order of summing makes other errors in each
element, but errors of the same sizes, so what is compared is how many there are of each size.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.kernels.storage import storage_of, tensors_in
from runners.worker.checking.arrays import unequal_blocks
from runners.worker.checking.duplicates import Duplicates
from runners.worker.checking.recasting import Recast, is_inexact

MOST_FACTOR = 64
"""Errors may be larger than PyTorch's by a quarter of the dtype's bits, up to this factor: 4 in
bf16. A plain f32 loop is within it of a pairwise sum, and f16 or TF32 arithmetic is far beyond."""

ULPS = 2
"""An error of this many units in the last place always passes, where PyTorch has any at all."""

FEW, TRIALS = 16, 8
"""If so few errors are near PyTorch's largest, they may be small by luck. So before a result is
refused, PyTorch's errors are taken on this many more inputs."""

SHAKES = 12
"""Runs that look for near ties. Each flips a tie half of the time."""

CHUNK = 1 << 21
OCTAVES = 2200
"""Errors are counted by their binary exponent."""


class Standard:
    """What PyTorch makes of a function of `args`, of which it writes those at `written`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: Sequence[Tensor],
        written: Sequence[int] = (),
        names: Sequence[str] = (),
    ) -> None:
        """`args` must stay as they are. Results are what `fn` returns, then what it writes."""
        self._fn, self._args, self._written = fn, args, written
        self.eager = self._run()
        returned = len(self.eager) - len(written)
        self.names = [f"result[{at}]" if returned > 1 else "result" for at in range(returned)]
        self.names += names or [f"args[{at}]" for at in written]
        self.idle: list[Tensor | None] = [*[None] * returned, *(args[at] for at in written)]
        """What an argument holds if nothing is done."""
        self._trials = 0
        self._refusing: dict[int, bool] = {}
        self._accepted: dict[int, Tensor] = {}
        """The last legal value of each result that was not PyTorch's own. Most calls repeat it."""

    def problem(self, results: Sequence[Tensor]) -> str | None:
        """Why these cannot be the function's results, if they cannot."""
        for at, got in enumerate(results):
            got = got.to(self.eager[at].device)
            known = (self._accepted.get(at), self.eager[at])
            if any(each is not None and _identical(got, each) for each in known):
                continue
            tolerance = self.tolerances[at]
            while (wrong := tolerance.worst(got)) is not None:
                if not self._may_learn(tolerance):
                    where = position(wrong, got)
                    found, expected = (t[tuple(where)].item() for t in (got, self.eager[at]))
                    return (
                        f"`{self.names[at]}{where or ''}` is {found}; expected {expected}, or no "
                        f"more than {tolerance.factor:.0f} times PyTorch's own error"
                    )
            self._accepted[at] = got.clone()
        return None

    def admits(self, number: int, values: Tensor, at: Tensor) -> Tensor:
        """Which of a few values, at row-major positions of a result, could be legal."""
        tolerance = self.tolerances[number]
        while not (legal := tolerance.admits(values, at)).all() and self._may_learn(tolerance):
            pass
        return legal

    def is_telling(self, results: Sequence[Tensor]) -> bool:
        """Whether doing nothing would have failed, and an answer that is 10% off too."""
        return self._says_something and all(
            self._refusing.get(at) or _identical(got.to(eager.device), eager) or self._refuses(at)
            for at, (got, eager) in enumerate(zip(results, self.eager, strict=True))
        )

    def _null(self, at: int) -> Tensor:
        idle = self.idle[at]
        return torch.zeros_like(self.eager[at]) if idle is None else idle

    @cached_property
    def _says_something(self) -> bool:
        return not all(_says_nothing(each, self._null(at)) for at, each in enumerate(self.eager))

    def _refuses(self, at: int) -> bool:
        if at not in self._refusing:
            self._refusing[at] = self.tolerances[at].refuses(self._null(at))
        return self._refusing[at]

    @cached_property
    def tolerances(self) -> list["Tolerance"]:
        mode = Recast(torch.float64)
        try:
            wide = self._run(mode)
            if [t.shape for t in wide] != [t.shape for t in self.eager]:
                raise NotImplementedError("the shapes depend on the precision")
        except Exception:  # PyTorch's error is then guessed: one rounding of a typical element
            self._trials = TRIALS
            found = [Tolerance(each, computable(each), mode.coarsest) for each in self.eager]
            for tolerance, each in zip(found, map(computable, self.eager), strict=True):
                if is_inexact(each.dtype) and each.numel():
                    error = each.abs().double().nanmedian() * mode.coarsest
                    tolerance.allow(each + error.expand(each.shape), each, 1)
            return found
        found = [
            Tolerance(eager, exact, mode.coarsest, mode.duplicates.get(storage_of(exact)))
            for eager, exact in zip(self.eager, wide, strict=True)
        ]
        shake = found[0].factor * mode.coarsest / 2
        for seed in range(SHAKES if mode.chooses else mode.has_duplicates):
            shaken = self._run(Recast(torch.float64, shake, seed))
            for tolerance, other in zip(found, shaken, strict=True):
                tolerance.excuse_changes(other)
        self._learn(found, self.eager, wide)
        return found

    def _may_learn(self, tolerance: "Tolerance") -> bool:
        """Takes PyTorch's errors on other inputs, if too few are known."""
        if self._trials == TRIALS or not tolerance.is_thin:
            return False
        self._trials += 1
        self._refusing.clear()
        wide = self._run(Recast(torch.float64), self._trials)
        self._learn(self.tolerances, self._run(None, self._trials), wide, self._trials)
        return True

    def _learn(
        self, tolerances: list["Tolerance"], eager: list[Tensor], wide: list[Tensor], trial: int = 0
    ) -> None:
        # Nothing is wider than f64, so its errors are those of an f32 run, scaled down.
        doubles = [t.dtype in (torch.float64, torch.complex128) for t in eager]
        single = self._run(Recast(torch.float32), trial) if any(doubles) else eager
        for at, tolerance in enumerate(tolerances):
            tolerance.allow(eager[at], wide[at], 1)
            if doubles[at]:
                tolerance.allow(single[at], wide[at], 2.0**-29)

    def _run(self, mode: Recast | None = None, trial: int = 0) -> list[Tensor]:
        dice, args = torch.Generator().manual_seed(trial), []
        for at, arg in enumerate(self._args):
            flat = arg.new_empty(0).set_(arg.untyped_storage())
            if trial and is_inexact(flat.dtype):
                flat = flat * (0.75 + torch.rand(flat.shape, generator=dice) / 4).to(flat)
            flat = mode.converted(flat) if mode else flat
            shared = storage_of(flat) == storage_of(arg)
            flat = flat.clone() if shared and at in self._written else flat
            args.append(flat.as_strided(arg.shape, arg.stride(), arg.storage_offset()))
        with torch.no_grad():
            returned = list(tensors_in(mode.call(self._fn, args) if mode else self._fn(*args)))
        return [*returned, *(args[at] for at in self._written)]


class Tolerance:
    """The errors that one result may have."""

    def __init__(
        self,
        eager: Tensor,
        wide: Tensor,
        coarsest: float,
        duplicates: Duplicates | None = None,
    ) -> None:
        self.factor = min((2 / coarsest) ** 0.25, MOST_FACTOR)
        self._view, self._duplicates = wide, duplicates
        self._dtype = eager.dtype
        self._eager, self._wide = computable(eager).flatten(), wide.flatten()
        self._excused = torch.zeros_like(self._eager, dtype=torch.bool)
        self._allowed = torch.zeros(OCTAVES, dtype=torch.int64)
        """For each size of error, how many may be that large or larger."""

    def excuse_changes(self, other: Tensor) -> None:
        """Elements that a near tie or a duplicate index decides may hold anything."""
        if other.shape == self._view.shape:
            self._excused |= ~_close(other.flatten(), self._wide, 1e-9, 0)

    def allow(self, rounded: Tensor, exact: Tensor, scale: float) -> None:
        if rounded.shape != exact.shape or exact.shape != self._view.shape:
            return
        rounded, exact = computable(rounded).flatten(), exact.flatten()
        counts = torch.zeros_like(self._allowed)
        for at in self._differing(rounded, exact):
            errors = _distance(rounded[at], exact[at])
            counts += _at_least(errors[errors.isfinite()] * (self.factor * scale))
        self._allowed = self._allowed.maximum(2 * counts)

    @property
    def is_thin(self) -> bool:
        top = int((self._allowed > 0).sum())
        return int(self._allowed[top - 2]) < 2 * FEW if top else len(self._eager) < 4 * FEW

    @property
    def largest(self) -> float:
        """No element's error may be more than this, beyond its last places."""
        top = int((self._allowed > 0).sum())
        return 2.0 ** min(top - 1 - OCTAVES // 2, 1023) if top else 0.0

    def worst(self, got: Tensor) -> int | None:
        """The row-major position of a wrong element, if `got` has too many errors of any size."""
        if self._duplicates:
            strays = self._duplicates.strays(got, self._view, self._last_places[0], self.largest)
            if strays.any():
                return int(strays.flatten().byte().argmax())
        got, counts, worst = computable(got).flatten(), torch.zeros_like(self._allowed), (0.0, 0)
        for at in self._differing(got, self._eager):
            excess = self._excess(got[at], at)
            worst = max(worst, (float(excess.max()), int(at[excess.argmax()])))
            counts += _at_least(excess)
            if worst[0] == inf or (counts > self._allowed).any():
                return worst[1]
        return None

    def admits(self, values: Tensor, at: Tensor) -> Tensor:
        """For a few elements, which could be those of a legal result."""
        values, at = computable(values).to(self._eager.device), at.to(self._eager.device)
        fine = (self._excess(values, at) <= self.largest) | (values == self._eager[at])
        return (fine | self._excused[at]).cpu()

    def near(self, values: Tensor, expected: Tensor) -> Tensor:
        """Which values are within the same errors of those that other inputs lead to."""
        return _close(values, expected, self._last_places[0], 2 * self.largest)

    def refuses(self, null: Tensor) -> bool:
        if self._duplicates is None and self._excused.sum() > len(self._excused) / 2:
            return False
        decoys = [null]
        if is_inexact(null.dtype):
            decoys.append((1.1 * self._view).to(null.dtype))
        return all(self.worst(decoy) is not None for decoy in decoys)

    @property
    def _last_places(self) -> tuple[float, float]:
        """A relative and an absolute error. A GPU's atomics flush subnormals, but for f16's."""
        dtype = self._dtype
        if not is_inexact(dtype) or not self._allowed.any():
            return 0.0, 0.0
        limits, flushes = torch.finfo(dtype), self._eager.is_cuda and dtype != torch.half
        return ULPS * limits.eps, ULPS * limits.tiny * (1 if flushes else limits.eps)

    def _excess(self, got: Tensor, at: Tensor) -> Tensor:
        eager, wide = self._eager[at], self._wide[at]
        if not is_inexact(got.dtype):
            return _distance(got, wide)
        relative, absolute = self._last_places
        # Beside the largest number, one more rounding is an infinity.
        most = torch.finfo(self._dtype).max
        held = got if got.is_complex() else got.clamp(-most, most)
        excess = (_distance(held, wide) - relative * wide.abs() - absolute).clamp(min=0)
        finite = eager.isfinite() & wide.isfinite()
        if got.is_complex():
            fine = ~got.isfinite() | eager.isfinite() | wide.isfinite()
        else:  # an overflow that only one precision has leaves the element undefined
            fine = _close(got, eager, 0, 0) | ~_close(eager, wide, 0, 0)
        return torch.where(finite, excess.nan_to_num(inf, inf), torch.where(fine, 0, inf))

    def _differing(self, first: Tensor, second: Tensor) -> Iterator[Tensor]:
        for start in range(0, len(first), CHUNK):
            part = slice(start, start + CHUNK)
            at = ((first[part] != second[part]) & ~self._excused[part]).nonzero()[:, 0]
            if len(at):
                yield at + start


def position(row_major: int, tensor: Tensor) -> list[int]:
    return list(map(int, np.unravel_index(row_major, tensor.shape))) if tensor.ndim else []


def computable(tensor: Tensor) -> Tensor:
    """PyTorch has next to no arithmetic on 8-bit floats."""
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize == 1 else tensor


def _says_nothing(result: Tensor, null: Tensor) -> bool:
    return bool(((result == null) | ~computable(result).isfinite()).all())


def _identical(first: Tensor, second: Tensor) -> bool:
    """Whether they have the same values, where any NaN is like another."""
    first, second = first.contiguous(), second.contiguous()
    if any(each.is_cuda or each.is_conj() or each.is_neg() for each in (first, second)):
        return torch.equal(first, second) or bool(_close(first, second, 0, 0).all())
    flat = [each.as_strided((each.numel(),), (1,)) for each in (first, second)]
    raw = (each.detach().view(torch.uint8).numpy().view(f"V{first.itemsize}") for each in flat)
    return all(_close(flat[0][at], flat[1][at], 0, 0).all() for at in unequal_blocks(*raw))


def _close(first: Tensor, second: Tensor, relative: float, absolute: float) -> Tensor:
    first, second = computable(first), computable(second)
    equal = (first == second) | (first.isnan() & second.isnan())
    if not is_inexact(first.dtype) or not (relative or absolute):
        return equal
    return (
        equal | ((first - second).abs() <= relative * second.abs() + absolute) & second.isfinite()
    )


def _distance(first: Tensor, second: Tensor) -> Tensor:
    """Integers are right or wrong."""
    return ((first - second).abs() if is_inexact(first.dtype) else first != second).double()


def _at_least(errors: Tensor) -> Tensor:
    """For each binary exponent, how many of the errors have it or a larger one."""
    exponents = errors[errors > 0].frexp().exponent + OCTAVES // 2
    return exponents.bincount(minlength=OCTAVES).cpu().flip(0).cumsum(0).flip(0)
