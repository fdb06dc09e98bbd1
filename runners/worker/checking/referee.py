"""The worker that fills the shared pages and judges them. It never loads a backend."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from runners.worker import protocol
from runners.worker.arena import Pages, target_name
from runners.worker.case import Case
from runners.worker.checking.arrays import BLOCK, Array, Key, Stored, blocks, widen
from runners.worker.checking.contents import POISON, Contents, Tiled, same_bits
from runners.worker.checking.reference import WriteReference
from runners.worker.operands import Operands
from runners.worker.protocol import Accounts, CellFailure, Job, Loaded, Request

SAMPLE_PAST = 1 << 22
"""After timing, a product or a read with more elements than this is checked at `BLOCK` random
points, which miss a fault in 0.01% of the output once in 700 times."""

BATCH = 1 << 22
"""Differing elements judged at a time. Each batch costs a pass over the updates."""


class Referee:
    def __init__(self, job: Job, pages: Pages) -> None:
        self._seed, self._cpus = job.seed, job.cpus
        self._pages = pages
        self.release()

    def answer(self, request: Request[Any]) -> object:
        match request:
            case protocol.Load():
                from runners._native import STRIDED_KERNEL_VERSION, simd_level

                return Loaded(("cpu",), self._cpus, simd=simd_level(), crate=STRIDED_KERNEL_VERSION)
            case protocol.Fill(case, turn):
                self.prepare(case, turn)
            case protocol.Count():
                return self.account()
            case protocol.Reset():
                self.reset()
            case protocol.Judge():
                self.judge()
            case protocol.Release():
                self.release()
        return None

    def release(self) -> None:
        """Lets go of the case."""
        self._expected = np.empty(0)
        self._region: Any = None

    def prepare(self, case: Case, turn: int) -> None:
        """Fills the operands, and works out the outcome that every backend will be held to."""
        self._case = case
        self._contents = Contents(case, self._pages, self._seed, turn)
        self._target = target_name(case)
        self._written = {self._target} if self._target else self._region_writes()
        self._stale: list[Tiled] = []
        self._sample: Key | None = None
        if self._target is not None:
            self._expect(self._contents.stored[self._target], sampled=turn > 0)

    def _expect(self, target: Stored, sampled: bool) -> None:
        reference, layout = self._contents.reference, target.operand.layout
        assert reference is not None
        copy = self._expected = np.empty_like(target.storage)
        expected = Stored(copy, target.operand)
        if sampled and layout.numel > SAMPLE_PAST and not isinstance(reference, WriteReference):
            points = np.random.default_rng(0).integers(layout.numel, size=BLOCK)
            self._sample = np.unravel_index(points, layout.shape)
            reference.write(expected, [self._sample])
        else:
            if self._target == "input" or layout.numel < len(copy):
                copy[:] = target.storage
            reference.write(expected, blocks(layout.shape))

    def _region_writes(self) -> set[str]:
        from runners.worker.checking.region_case import RegionCase

        if self._region is None:
            self._region = RegionCase(self._case, Operands(self._case, self._pages)).account()
        return {f"args[{position}]" for position in self._region.mutated}

    def account(self) -> Accounts:
        from runners.worker.traffic import op_traffic

        if self._target is None:
            extras = (getattr(self._region, name) for name in Accounts._fields[2:])
            return Accounts(self._region.traffic.read, self._region.traffic.written, *extras)
        traffic = op_traffic(self._case.op, Operands(self._case, self._pages).arguments)
        return Accounts(traffic.read, traffic.written)

    def reset(self) -> None:
        """Undoes the last backend's call. Until a verdict clears it, it may have hit anything."""
        for tiled in self._stale:
            tiled.fill()
        self._stale = [*self._contents.tiled.values(), *(g for _, g in self._contents.guards)]

    def judge(self) -> None:
        """Raises unless the pages hold a legal outcome of the op, and nothing else changed."""
        contents = self._contents
        for name, guard in contents.guards:
            if not guard.intact():
                raise CellFailure("wrong", f"wrote outside the storage of `{name}`")
        for name, tiled in contents.tiled.items():
            if name not in self._written and not tiled.intact():
                raise CellFailure("wrong", f"changed `{name}`, which it may only read")
        self._stale = [contents.tiled[name] for name in self._written]
        if self._target is not None:
            with np.errstate(all="ignore"):
                self._judge_target(contents.stored[self._target])

    def _judge_target(self, target: Stored) -> None:
        dtype, reference = self._case.dtype, self._contents.reference
        assert reference is not None
        for offsets in self._differences(target):
            got = widen(target.storage[offsets], dtype)
            expected = widen(self._expected[offsets], dtype)
            legal = (got == expected) | reference.excuses(offsets, got, expected)
            if not legal.all():
                at = int(np.argmin(legal))
                raise CellFailure(
                    "wrong", self._explain(target, offsets[at], got[at], expected[at])
                )

    def _differences(self, target: Stored) -> Iterator[Array]:
        """Batches of the storage offsets, ascending, where the bits are not those expected."""
        got, expected, operand = target.storage, self._expected, target.operand
        if self._sample is not None:
            offsets = np.unique(operand.offset + np.dot(operand.layout.strides, self._sample))
            yield offsets[_differing(got[offsets], expected[offsets])]
            return
        found, count = [], 0
        for start in range(0, len(got), BLOCK):
            piece = slice(start, start + BLOCK)
            if not same_bits(got[piece], expected[piece]):
                found.append(start + _differing(got[piece], expected[piece]))
                count += len(found[-1])
            if count >= BATCH:
                yield np.concatenate(found)
                found, count = [], 0
        if found:
            yield np.concatenate(found)

    def _explain(self, target: Stored, offset: int, got: Any, expected: Any) -> str:
        marks = Stored(np.zeros(len(target.storage), bool), target.operand)
        marks.storage[offset] = True
        view = marks.view
        if not view.any():
            return f"wrote outside the view of `{self._target}`, at element {offset} of its storage"
        position = ", ".join(map(str, np.unravel_index(np.argmax(view), view.shape)))
        unwritten = same_bits(target.storage[offset : offset + 1], POISON)
        found = "was never written" if unwritten else f"is {got}"
        return f"`{self._target}[{position}]` {found}; expected {expected}"


def _differing(first: Array, second: Array) -> Array:
    bits = np.dtype((np.void, 16) if first.itemsize == 16 else f"u{first.itemsize}")
    return np.flatnonzero(first.view(bits) != second.view(bits))
