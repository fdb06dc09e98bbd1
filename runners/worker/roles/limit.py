"""The limit's worker: the quickest plain streaming pass over as many bytes as the case moves."""

from statistics import median
from typing import Any

import torch

from runners.worker import protocol
from runners.worker.arena import target_name
from runners.worker.case import Case
from runners.worker.operands import Operands
from runners.worker.protocol import Accounts, Loaded, Request
from runners.worker.roles.timed import TimedRole
from runners.worker.timing import Timer, Work

FINALISTS = 3

UNCACHED_MS = 2.0
"""A longer pass outgrows the caches, so it is as quick after another variant as after itself."""


class LimitRole(TimedRole):
    def answer(self, request: Request[Any]) -> object:
        if isinstance(request, protocol.BindLimit):
            self.bind(request.case, request.accounts)
            return None
        return super().answer(request)

    def load(self) -> Loaded:
        if self._device == "cpu":
            from runners import _native

            self._refuse_debug_build()
            _native.set_num_threads(len(self._job.cpus))
        return super().load()

    def bind(self, case: Case, accounts: Accounts) -> None:
        if self._device == "cuda":
            from runners.worker.timing.gpu import limit_calls

            variants = limit_calls(accounts.read, accounts.written)
        else:
            variants = self._streams(case, accounts)
        timers = [self._timer_for(variant, case) for variant in variants]
        timers[0].once()  # a new mapping's first writes are slow, whichever variant makes them
        # The best few race again, so that one disturbed slice does not decide.
        paces = {timer: self._pace(timer) for timer in timers}
        finalists = sorted(timers, key=paces.__getitem__)[:FINALISTS]
        self._timer = min(finalists, key=lambda timer: min(paces[timer], self._pace(timer)))

    def _pace(self, timer: Timer) -> float:
        _, ms = timer.once()
        return ms if self._device == "cpu" and ms > UNCACHED_MS else median(timer.slice().ms)

    def _streams(self, case: Case, accounts: Accounts) -> list[Work]:
        """Passes over the case's own pages. They spare its inputs, and overwrite its target."""
        from runners import _native

        storages = Operands(case, self._pages).storages
        if (target := target_name(case)) is None:
            write = torch.zeros(accounts.written, dtype=torch.uint8)
        else:
            write = storages.pop(target)[: accounts.written]
        # An update reads the very lines that it writes, which costs half of a read and a write.
        reads, left = [write[: accounts.updated]], accounts.read - accounts.updated
        for storage in storages.values():
            reads.append(storage[:left])
            left -= len(reads[-1])
        reads.append(torch.ones(left, dtype=torch.uint8))  # a module's parameters
        reads = [each for each in reads if len(each)]
        return [_native.Stream(reads, write, v) for v in range(_native.STREAM_VARIANTS)]
