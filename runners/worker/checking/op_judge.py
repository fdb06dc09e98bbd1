"""Judges an op: by its reference where that is exact, and else against PyTorch's accuracy."""

from collections.abc import Iterator
from functools import cache
from math import log2, prod
from typing import Any

import numpy as np
import torch

from runners.ops import OPS
from runners.worker.arena import Pages, arguments_with
from runners.worker.backends import torch_eager
from runners.worker.case import reduction
from runners.worker.checking import changes
from runners.worker.checking.accuracy import Standard
from runners.worker.checking.arrays import (
    BLOCK,
    Array,
    Key,
    Legality,
    Stored,
    alike,
    blocks,
    is_inexact,
    least_normal,
    precise,
    unequal_blocks,
    widen,
)
from runners.worker.checking.contents import POISON
from runners.worker.checking.elementwise import ElementwiseReference
from runners.worker.checking.folds import FoldReference
from runners.worker.checking.judge import CaseJudge, Expectation
from runners.worker.operands import turned
from runners.worker.protocol import Accounts, CellFailure, Fill, Judge, Variant
from runners.worker.traffic import op_traffic

SAMPLE_PAST = 1 << 22
"""On the fillings that are not timed, a product or a read with more elements than this is checked
at `BLOCK` random points, which miss a fault in 0.01% of the output once in 700 times."""

BATCH = 1 << 22
"""Differing elements judged at a time. Each batch costs a pass over the updates."""


class OpJudge(CaseJudge):
    def __init__(self, fill: Fill, pages: Pages, seed: int) -> None:
        super().__init__(fill, pages, seed)
        self._op, stored = OPS[fill.case.op], self.contents.stored
        self._name = self._op.target
        self._target, self.written = stored[self._name], [self._name]
        self._standards: dict[str, Standard] = {}
        hard = fill.filling in ("wide", "small", "special")
        if hard and self._op.picks in ("flat", "leading"):
            layout = stored["input"].operand.layout
            extents = layout.shape if self._op.picks == "leading" else (layout.numel,)
            for axis, extent in enumerate(extents):
                for name in stored.keys() & {"index", f"indices[{axis}]"}:
                    self.contents.wrap(name, extent)
        rounds = self._op.family == "write" and reduction(fill.case) in ("sum", "mean", "prod")
        # The timed calls are probed, which takes the reference.
        hard |= fill.filling != "timed" and any(each.operand.values for each in stored.values())
        self._rounded = hard and rounds and is_inexact(self._target.dtype)
        self._accepted: dict[str, Array] = {}
        """By device, the last outcome that was legal without being the one expected."""
        self._reference, self._sample = self.contents.reference(), None
        shape = self._target.operand.layout.shape
        if fill.turn and self._op.family in ("elementwise", "read") and prod(shape) > SAMPLE_PAST:
            self._sample = changes.random_points(shape, BLOCK, self.secret)
        if not self._rounded:
            self._expected = self._outcome(self._sample)

    def _outcome(self, points: Key | None) -> Array:
        """The target's storage after a call on the inputs as they are, whole or at some points."""
        storage, operand = self._target
        expected = np.empty_like(storage)
        if points is None and (self._op.in_place or operand.layout.numel < len(storage)):
            self.contents.tiled[self._name]._replace(memory=expected).fill()
        keys = list(blocks(operand.layout.shape)) if points is None else [points]
        self.contents.reference().write(Stored(expected, operand), keys)
        return expected

    def account(self) -> Accounts:
        return Accounts(*op_traffic(self.case.op, self.operands.arguments))

    def judge_outcome(self, request: Judge) -> bool:
        if self._rounded:
            result = turned(self.operands.tensors[self._name], self._target.operand)
            if problem := self._standard(request.device).problem([result]):
                raise CellFailure("wrong", problem)
            return True
        differed = False
        for offsets in self._differences(self._accepted.get(request.device, self._expected)):
            differed = True
            got = widen(self._target.storage[offsets], self._target.dtype)
            expected = widen(self._expected[offsets], self._target.dtype)
            legal = self._reference.legality(offsets, request.device)(got, expected)
            if self.filling == "special" and not legal.all():
                legal |= alike(got, self._pytorch_at(offsets, request.device), signed=True)
            # Between the elements of the view even another NaN is wrong.
            legal &= ~_is_poison(self._expected[offsets])
            if not legal.all():
                at = int(np.argmin(legal))
                stored = self._target.storage[offsets[at : at + 1]]
                raise CellFailure("wrong", self._explain(offsets[at], stored, expected[at]))
        if differed and self._sample is None:  # to repeat it then costs only a comparison
            self._accepted = {request.device: self._target.storage.copy()}
        return True

    def most_calls(self, device: str) -> int | None:
        """A product in place leaves the normal numbers sooner or later."""
        if self._op.name not in ("mul_", "div_") or not is_inexact(dtype := self._target.dtype):
            return None

        def octaves(name: str) -> float:
            values: Any = self.case.arguments[name]
            if name in self.contents.stored:
                values = widen(self.contents.tiled[name].block, self.contents.stored[name].dtype)
            sizes = np.log2(abs(precise(np.asarray(values))))
            return float(np.max(abs(sizes), where=np.isfinite(sizes), initial=0))

        room = -log2(least_normal(dtype)) - octaves("lhs")
        return max(int(room / octaves("rhs")), 1) if octaves("rhs") else None

    def _standard(self, device: str) -> Standard:
        if device not in self._standards:
            stored = self.contents.stored
            tensors = {n: turned(t, stored[n].operand) for n, t in self.originals(device).items()}

            def call(*given: torch.Tensor) -> None:
                arguments = arguments_with(self.case, dict(zip(tensors, given, strict=True)).get)
                by_position, named = self._op.split(arguments)
                getattr(torch_eager, self.case.op)(*by_position, **named)

            written = [list(tensors).index(self._name)]
            self._standards[device] = Standard(call, list(tensors.values()), written, self.written)
        return self._standards[device]

    def _pytorch_at(self, offsets: Array, device: str) -> Array:
        """Where PyTorch flushes a subnormal on this device, so may a backend."""
        result = self._standard(device).eager[0].cpu()
        raw = result[tuple(map(torch.from_numpy, self._target.points(offsets)[1]))].reshape(-1)
        return widen(raw.view(torch.uint8).numpy().view(self._expected.dtype), self._target.dtype)

    def _differences(self, expected: Array) -> Iterator[Array]:
        """Batches of the storage offsets, ascending, where the bits are not those expected."""
        got = self._target.storage
        if self._sample is not None:
            offsets = np.unique(self._target.offsets(self._sample))
            if len(offsets := offsets[_differing(got[offsets], expected[offsets])]):
                yield offsets
            return
        found, count = [], 0
        for piece in unequal_blocks(got, expected):
            found.append(piece.start + _differing(got[piece], expected[piece]))
            count += len(found[-1])
            if count >= (BATCH if self._op.family == "write" else 0):
                yield np.concatenate(found)
                found, count = [], 0
        if found:
            yield np.concatenate(found)

    def expect(self, device: str) -> list[Expectation]:
        target, stored = self._target, self.contents.stored
        shape, elements = target.operand.layout.shape, target.operand.layout.numel
        if not elements:
            return [Expectation(Variant((), ()), lambda _: None)]

        def unravelled(positions: Array) -> Key:
            return np.unravel_index(positions, shape) if shape else ()

        spreads = [changes.spread(elements, self.secret, ends) for ends in (False, True)]
        count = changes.change_count(elements)
        if isinstance(self._reference, ElementwiseReference):
            # Changing what some of the probed points read needs no whole run of the reference.
            some = unravelled(self.secret.permutation(spreads[0])[:count])
            made, telling = self._changes(some, None), [target.offsets(some)]
            points = unravelled(np.concatenate(spreads))
            known = target.offsets(points)
            with changes.applied(stored, made):
                expected = np.ravel(self._reference.values(points))[known.argsort()]
            known.sort()
        elif isinstance(self._reference, FoldReference):
            made, known = list(changes.index_changes(self.case, stored, self.secret)), None
            scale = 1 if reduction(self.case) == "prod" else changes.STRIKING
            count = changes.change_count(stored["input"].operand.layout.numel)
            for name, read in self._reference.reads(count, self.secret).items():
                made += changes.data_changes(name, stored[name], read, self.secret, scale)
            with changes.applied(stored, made):
                expected = self._outcome(None)
            telling = [self._changed(expected)]
        else:
            coordinates, made, telling, known = self._reference.coordinates, [], [], None
            if 0 not in coordinates.shape:
                some = changes.random_points(coordinates.shape, count, self.secret)
                read = coordinates.offsets(stored["input"].operand, some)
                if self._op.family == "write":  # what a write keeps of `input` is elsewhere
                    kept = unravelled(self.secret.integers(elements, size=count))
                    read = np.append(read, stored["input"].offsets(kept))
                made = self._changes(some, np.atleast_1d(read))
            if 0 not in coordinates.shape and self._op.family == "write":
                updates = changes.spread(prod(coordinates.shape), self.secret)
                points = np.unravel_index(updates, coordinates.shape) if coordinates.shape else ()
                telling.append(np.ravel(coordinates.offsets(target.operand, points)))
            with changes.applied(stored, made):
                expected = self._outcome(None)
            telling.append(self._changed(expected))
        found = []
        for positions in spreads:
            offsets = target.offsets(unravelled(positions))
            offsets = np.unique(np.concatenate([offsets, *telling]))
            variant = Variant(tuple(made), self.probes_in(self._name, offsets))
            values = expected[offsets if known is None else known.searchsorted(offsets)]
            found.append(self._expectation(variant, offsets, values, device))
        return found

    def _changes(self, points: Key, in_input: Array | None) -> list[changes.Change]:
        """Changes the indices, and the data that some points of the op read."""
        stored = self.contents.stored
        made = list(changes.index_changes(self.case, stored, self.secret))
        for name in self._op.having("data", "operand", "condition"):
            if name != self._name and name in stored:
                indexed = name == "input" and in_input is not None
                offsets = in_input if indexed else stored[name].offsets(points)
                scale = changes.STRIKING if reduction(self.case) in ("amax", "amin") else 1
                scale = -1 if self.case.op in ("sqrt", "rsqrt") else scale  # keeps the sign
                made += changes.data_changes(
                    name, stored[name], np.asarray(offsets), self.secret, scale
                )
        return made

    def _changed(self, expected: Array) -> Array:
        """Offsets at which a variant's outcome differs, from each run of such offsets."""
        found = [np.empty(0, np.int64)]
        for piece in unequal_blocks(expected, self._expected):
            found.append(piece.start + _differing(expected[piece], self._expected[piece]))
        offsets = np.concatenate(found)
        starts = offsets[np.diff(offsets, prepend=-2) > 1]
        return self.secret.permutation(starts)[: changes.PROBES]

    def _expectation(
        self, variant: Variant, offsets: Array, expected: Array, device: str
    ) -> Expectation:
        @cache
        def legality() -> Legality:
            return self.contents.reference().legality(offsets, device)

        def problem(reading: bytes) -> str | None:
            if reading == expected.tobytes():
                return None
            got, wanted = (
                np.frombuffer(reading, expected.dtype),
                widen(expected, self._target.dtype),
            )
            with changes.applied(self.contents.stored, variant.changes):
                legal = legality()(widen(got, self._target.dtype), wanted)
            at = int(np.argmin(legal))
            return None if legal[at] else self._explain(offsets[at], got[at : at + 1], wanted[at])

        return Expectation(variant, problem)

    def _explain(self, offset: int, stored: Array, expected: Any) -> str:
        marks = Stored(np.zeros(len(self._target.storage), bool), self._target.operand)
        marks.storage[offset] = True
        view = marks.view
        if not view.any():
            return f"wrote outside the view of `{self._name}`, at element {offset} of its storage"
        position = ", ".join(map(str, np.unravel_index(np.argmax(view), view.shape)))
        found = f"is {widen(stored, self._target.dtype)[0]}"
        found = "was never written" if _is_poison(stored)[0] else found
        return f"`{self._name}[{position}]` {found}; expected {expected}"


def _differing(first: Array, second: Array) -> Array:
    if first.itemsize == 16:
        return np.flatnonzero((first.view("u8") != second.view("u8")).view("u2"))
    return np.flatnonzero(first.view(f"u{first.itemsize}") != second.view(f"u{first.itemsize}"))


def _is_poison(values: Array) -> Array:
    if values.dtype == np.uint8:  # every byte is a value
        return np.zeros(len(values), bool)
    if values.dtype == bool:
        return np.asarray(values.view(np.uint8) > 1)
    bits = f"u{min(values.itemsize, 8)}"
    return np.asarray(values.view(bits)[:: max(values.itemsize // 8, 1)] == POISON.view(bits)[0])
