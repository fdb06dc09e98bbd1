"""What judging an op and judging a region have in common."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from runners.kernels.storage import placed_like
from runners.worker.arena import Pages
from runners.worker.checking import changes
from runners.worker.checking.arrays import Array
from runners.worker.checking.contents import Contents, Tiled
from runners.worker.operands import Operands
from runners.worker.protocol import Accounts, CellFailure, Fill, Filled, Judge, Script, Variant

MOST_VARIANTS, VARIANT_SECONDS = 12, 0.05
"""Each set of changes costs a run of the reference, so a large case gets one."""


class Expectation(NamedTuple):
    variant: Variant
    problem: Callable[[bytes], str | None]
    """What is wrong with a reading of the variant's probes."""


class CaseJudge:
    """Holds one filling of one case."""

    written: Sequence[str]

    def __init__(self, fill: Fill, pages: Pages, seed: int, infinities: bool = False) -> None:
        self.case, self.filling, self.pages = fill.case, fill.filling, pages
        self.contents = Contents(fill, pages, seed, infinities)
        self.operands = Operands(fill.case, pages)
        self.filled = Filled(0)
        self._stale: Sequence[str] = []
        self._guards = [guard for _, guard in self.contents.guards]
        self._expectations: dict[str, list[Expectation]] = {}
        # Not from the config's seed, which a backend can read.
        self.secret = np.random.default_rng()

    def account(self) -> Accounts:
        raise NotImplementedError

    def judge_outcome(self, request: Judge) -> bool:
        raise NotImplementedError

    def expect(self, device: str) -> list[Expectation]:
        """New changes to the inputs, probed in two ways: without and with the outcome's ends.

        Those are where work is most often left undone, but also where a backend would look to see
        whether it may skip a call.
        """
        raise NotImplementedError

    def most_calls(self, device: str) -> int | None:
        return None

    def reset(self, protected: bool) -> None:
        """Undoes the last backend's call. Until a verdict clears it, it may have hit anything."""
        for tiled in (*(self.contents.tiled[name] for name in self._stale), *self._guards):
            tiled.fill()
        self._stale = self.written if protected else list(self.contents.tiled)

    def judge(self, request: Judge) -> bool:
        """Raises unless the pages hold a legal outcome, and nothing else changed."""
        for name, guard in self.contents.guards:
            if not guard.intact():
                raise CellFailure("wrong", f"wrote outside the storage of `{name}`")
        for name in self._stale:
            if name not in self.written and not self.contents.tiled[name].intact():
                raise CellFailure("wrong", f"changed `{name}`, which it may only read")
        self._stale = self.written
        return self.judge_outcome(request)

    def script(self, device: str) -> Script:
        most_calls, found = self.most_calls(device), self._expectations.setdefault(device, [])
        start = time.monotonic()
        if not found:
            found += self.expect(device)
            while len(found) < MOST_VARIANTS and time.monotonic() - start < VARIANT_SECONDS:
                found += self.expect(device)
        return Script(tuple(each.variant for each in found), tuple(self.written), most_calls)

    def review(self, device: str, readings: Sequence[tuple[int, str]]) -> None:
        expectations = self._expectations[device]
        for each in expectations:  # a worker that died has left its changes in the pages
            changes.put(self.contents.stored, each.variant.changes, new=False)
        for number, reading in dict.fromkeys(readings):
            if problem := expectations[number].problem(bytes.fromhex(reading)):
                raise CellFailure(
                    "wrong",
                    f"as a timed call returned, {problem}. It may skip work on inputs that it has "
                    "seen, or return before it is done (then define `synchronize`)",
                )

    def probes_in(self, name: str, offsets: Array) -> tuple[tuple[str, int, str], ...]:
        """Probes of an operand, which are put back to their first values before each call."""
        values = self.contents.tiled[name].at(offsets)
        return tuple((name, int(at), values[k].tobytes().hex()) for k, at in enumerate(offsets))

    def originals(self, device: str) -> dict[str, Tensor]:
        """The operands as they were before any call. On the CPU, inputs are the shared pages."""
        found = {}
        for name, tensor in self.operands.tensors.items():
            memory: Any = tensor.untyped_storage()
            if name in self.written:
                tiled = self.contents.tiled[name]
                copy = np.empty_like(tiled.memory)
                Tiled(copy, tiled.block).fill()
                memory = torch.from_numpy(copy.view(np.uint8)).untyped_storage()
            found[name] = placed_like(tensor, memory.cuda() if device == "cuda" else memory)
        return found
