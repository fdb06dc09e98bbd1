"""Judges a region against eager PyTorch. The backend's worker only hands its results over."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.kernels.storage import tensors_in, unexpanded
from runners.worker import regions
from runners.worker.arena import Pages
from runners.worker.checking import changes
from runners.worker.checking.accuracy import Standard, computable, position
from runners.worker.checking.arrays import Key
from runners.worker.checking.contents import POISON
from runners.worker.checking.judge import CaseJudge, Expectation
from runners.worker.checking.recasting import is_inexact
from runners.worker.protocol import Accounts, CellFailure, Fill, Filled, Judge, Variant
from runners.worker.results import bytes_of, described, exported, room_for, taken

MOST_CALLS, CALL_BYTES = 256, 2 << 30
"""How far repeated calls are followed, to see whether an updated argument overflows."""


class RegionJudge(CaseJudge):
    def __init__(self, fill: Fill, pages: Pages, seed: int, earlier: CaseJudge | None) -> None:
        known = earlier if fill.turn and isinstance(earlier, RegionJudge) else None
        super().__init__(fill, pages, seed, known is not None and known._account.plain)
        self._names, self._args = list(self.operands.tensors), list(self.operands.tensors.values())
        self._functions: dict[str, Callable[..., Any]] = {}
        self._standards: dict[str, Standard] = {}
        self._most_calls: dict[str, int | None] = {}
        if known is None:
            self._account: regions.Account = regions.account(self._function("cpu"), self._args)
        else:
            self._account, self._functions = known._account, known._functions
        self.written = [self._names[at] for at in self._account.mutated]
        if fill.filling == "wide":
            for at, extent in self._account.wrapping.items():
                self.contents.wrap(self._names[at], extent)
        try:
            # Always on the CPU first: on a GPU, a bad index would end the CUDA context.
            returned = self._returned("cpu")
        except Exception as error:
            raise CellFailure("unchecked", "PyTorch itself fails on these values") from error
        self.filled = Filled(room_for(returned), self._account.borrowed)

    def _function(self, device: str) -> Callable[..., Any]:
        if device not in self._functions:
            function = regions.function_of(self.case, device)
            self._functions[device] = regions.of_tensors(function, self.case)
        return self._functions[device]

    def _new_standard(self, device: str) -> Standard:
        args = list(self.originals(device).values())
        return Standard(self._function(device), args, self._account.mutated, self.written)

    def _standard(self, device: str) -> Standard:
        if device not in self._standards:
            self._standards[device] = self._new_standard(device)
        return self._standards[device]

    def _returned(self, device: str) -> list[Tensor]:
        eager = self._standard(device).eager
        return eager[: len(eager) - len(self.written)]

    def account(self) -> Accounts:
        extras = (getattr(self._account, name) for name in Accounts._fields[3:])
        return Accounts(*self._account.traffic, *extras)

    def judge_outcome(self, request: Judge) -> bool:
        standard, expected = self._standard(request.device), self._returned(request.device)
        if len(request.results) != len(expected):
            raise CellFailure(
                "wrong", f"returned {len(request.results)} tensors, not {len(expected)}"
            )
        triples = zip(standard.names, request.results, described(expected), strict=False)
        for name, got, wanted in triples:
            for what, theirs, ours in zip(("shape", "dtype"), got, wanted, strict=True):
                if theirs != ours:
                    raise CellFailure("wrong", f"`{name}` has {what} {theirs}, not {ours}")
        results = exported(self.case, self.pages, expected)
        results += [self._args[at] for at in self._account.mutated]
        if problem := standard.problem(results):
            raise CellFailure("wrong", problem)
        return standard.is_telling(results)

    def most_calls(self, device: str) -> int | None:
        if self.written and device not in self._most_calls:
            self._most_calls[device] = self._follow_calls(device)
        return self._most_calls.get(device)

    def _probes_stand_alone(self, device: str) -> bool:
        """Whether probes that are put back come out right, whatever the other elements hold."""
        standard, originals = self._standard(device), self.originals(device)
        probes = {
            number: torch.cat([self._spread(result), self._changed(result, standard.idle[number])])
            for number, result in self._probed(standard.eager)
        }
        updated = [originals[name] for name in self.written]
        for number, tensor in enumerate(updated, len(standard.eager) - len(updated)):
            before, at = tensor.clone(), probes[number]
            unexpanded(tensor).copy_(unexpanded(tensor).roll(1))
            tensor.put_(at, taken(before, at))
        try:
            again = [*tensors_in(self._function(device)(*originals.values())), *updated]
        except Exception:
            return False
        return described(again) == described(standard.eager) and all(
            _agree(standard, number, again[number], at) for number, at in probes.items()
        )

    def _probed(self, results: list[Tensor]) -> list[tuple[int, Tensor]]:
        """A result that is a view of an argument is probed as that argument, or not at all."""
        return [(at, each) for at, each in enumerate(results) if at not in self._account.borrowed]

    def _follow_calls(self, device: str) -> int | None:
        """How many calls may follow each other before the arguments must be restored."""
        if not self._probes_stand_alone(device):
            return 1
        first, originals = self._standard(device).eager, self.originals(device)
        updated = [originals[name] for name in self.written]
        for _ in range(2):
            self._function(device)(*originals.values())
        if all(map(torch.equal, updated, first[-len(updated) :])):
            return None
        calls, health = 2, _unhealthy(first[-len(updated) :])
        most = min(MOST_CALLS, max(8, CALL_BYTES // sum(t.nbytes for t in updated)))
        while _unhealthy(updated) <= health:
            if calls >= most:
                return calls
            for _ in range(calls):
                self._function(device)(*originals.values())
            calls *= 2
        return calls // 2

    def _spread(self, result: Tensor, ends: bool = False) -> Tensor:
        return torch.from_numpy(changes.spread(result.numel(), self.secret, ends)).to(result.device)

    def _changed(self, result: Tensor, before: Tensor | None) -> Tensor:
        """Some of the row-major positions where `result` is far from `before`."""
        if before is None:
            return result.new_empty(0, dtype=torch.int64)
        at = (result != before).flatten().nonzero()[:, 0]
        if len(at) and is_inexact(result.dtype):  # not what only another order of sums changes
            distance = (
                (computable(taken(result, at)) - computable(taken(before, at))).abs().nan_to_num(0)
            )
            at = at[distance >= distance.max() / 8]
        return at[self._spread(at)]

    def expect(self, device: str) -> list[Expectation]:
        stored, base = self.contents.stored, self._standard(device)
        inputs = {name: each for name, each in stored.items() if name not in self.written}
        made = list(changes.index_changes(self.case, inputs, self.secret))
        for name, each in inputs.items():
            if (layout := each.operand.layout).numel and not each.operand.indices:
                offsets = each.offsets(self._likely_read(layout.shape))
                made += changes.data_changes(name, each, offsets, self.secret, changes.STRIKING)
        # The function may refuse the changed values, or they may change its results' shapes.
        with suppress(Exception), changes.applied(stored, made):
            eager = self._new_standard(device).eager
            if described(eager) == described(base.eager):
                return self._probe(eager, made, device)
        return self._probe(base.eager, [], device)

    def _likely_read(self, shape: tuple[int, ...]) -> Key:
        """Random points. Along an axis that an index argument fits, half are ones that it names."""
        count = changes.change_count(prod(shape))
        points = changes.random_points(shape, count, self.secret)
        for each in self.contents.stored.values():
            for extent, along in zip(shape, points, strict=True):
                if each.operand.indices and each.operand.indices.high == extent:
                    named = self.secret.choice(each.storage, count) % extent
                    np.copyto(along, named, where=self.secret.random(count) < 0.5)
        return points

    def _probe(
        self, results: list[Tensor], made: list[changes.Change], device: str
    ) -> list[Expectation]:
        base, found = self._standard(device), []
        telling = {
            at: torch.cat([self._changed(each, base.idle[at]), self._changed(each, base.eager[at])])
            for at, each in self._probed(results)
        }
        for ends in (False, True):
            places, probes = [], list[tuple[str, int, str]]()
            for number, result in self._probed(results):
                at = torch.cat([telling[number], self._spread(result, ends)]).unique()
                places.append((number, at.cpu(), taken(result, at).cpu()))
                probes += self._probes(number, at.cpu(), device)
            found.append(self._expectation(Variant(tuple(made), tuple(probes)), places, device))
        return found

    def _probes(self, number: int, at: Tensor, device: str) -> Sequence[tuple[str, int, str]]:
        returned = self._returned(device)
        if number < len(returned):
            poison = POISON.tobytes()[: returned[number].element_size()].hex()
            return [(f"result[{number}]", position, poison) for position in at.tolist()]
        name = self.written[number - len(returned)]
        stored = self.contents.stored[name]
        shape = stored.operand.layout.shape
        points = np.unravel_index(at.numpy(), shape) if shape else ()
        return self.probes_in(name, stored.offsets(points)) if len(at) else ()

    def _expectation(
        self, variant: Variant, places: Sequence[tuple[int, Tensor, Tensor]], device: str
    ) -> Expectation:
        base = self._standard(device)

        def problem(reading: bytes) -> str | None:
            exact: Standard | None = None
            for number, at, expected in places:
                part, reading = reading[: expected.nbytes], reading[expected.nbytes :]
                if part == bytes_of(expected):
                    continue
                if len(part) < expected.nbytes:
                    return "it returned other tensors than before"
                got = torch.frombuffer(bytearray(part), dtype=expected.dtype)
                if base.tolerances[number].near(got, expected).all():
                    continue
                # The variant may have near ties of its own.
                with changes.applied(self.contents.stored, variant.changes):
                    exact = exact or self._new_standard(device)
                    legal = exact.admits(number, got, at)
                if not legal.all():
                    k = int(legal.byte().argmin())
                    where = position(int(at[k]), base.eager[number])
                    name = f"`{base.names[number]}{where or ''}`"
                    return f"{name} is {got[k].item()}; expected {expected[k].item()}"
            return None

        return Expectation(variant, problem)


def _agree(standard: Standard, number: int, result: Tensor, at: Tensor) -> bool:
    got, expected = taken(result, at), taken(standard.eager[number], at)
    return torch.equal(got, expected) or bool(standard.tolerances[number].near(got, expected).all())


def _unhealthy(tensors: Sequence[Tensor]) -> int:
    """How many elements are infinite, NaN or subnormal."""
    sizes = [tensor.abs() for tensor in tensors if is_inexact(tensor.dtype)]
    odd = (
        ~size.isfinite() | ((size > 0) & (size < torch.finfo(size.dtype).tiny)) for size in sizes
    )
    return sum(int(each.sum()) for each in odd)
