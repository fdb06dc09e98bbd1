"""The worker that fills the shared pages and judges them. It never loads a backend."""

from typing import Any

import numpy as np
import torch

from runners.worker import linux, protocol
from runners.worker.arena import Pages, arena_bytes
from runners.worker.checking.judge import CaseJudge
from runners.worker.checking.op_judge import OpJudge
from runners.worker.protocol import Fill, Job, Loaded, Request

KEPT_BYTES = 300 << 20
"""After a smaller case, freed memory is kept for the next, which spares it the page faults."""


class Referee:
    def __init__(self, job: Job, pages: Pages) -> None:
        self._job, self._pages = job, pages
        self._judge: CaseJudge | None = None
        linux.keep_freed_memory()

    @np.errstate(all="ignore")
    def answer(self, request: Request[Any]) -> Any:
        match request, self._judge:
            case protocol.Load(), _:
                from runners._native import STRIDED_KERNEL_VERSION, simd_level

                return Loaded(
                    ("cpu",), self._job.cpus, simd=simd_level(), crate=STRIDED_KERNEL_VERSION
                )
            case protocol.Release(), _:
                is_large = self._judge and arena_bytes(self._judge.case) > KEPT_BYTES
                self._forget()
                if is_large:
                    linux.return_freed_memory()
                if torch.cuda.is_initialized():
                    torch.cuda.empty_cache()
            case Fill() as fill, _:
                return self._fill(fill).filled
            case protocol.Count(), CaseJudge() as judge:
                return judge.account()
            case protocol.Reset(protected), CaseJudge() as judge:
                judge.reset(protected)
            case protocol.Judge() as asked, CaseJudge() as judge:
                return judge.judge(asked)
            case protocol.WriteScript(device), CaseJudge() as judge:
                return judge.script(device)
            case protocol.Review(device, readings), CaseJudge() as judge:
                judge.review(device, readings)
            case _:
                raise TypeError(f"the referee cannot answer {request} now")
        return None

    def _forget(self) -> None:
        """Frees a judge's outcomes at once, for the next to reuse. Its closures would keep them."""
        if self._judge:
            vars(self._judge).clear()
        self._judge = None

    def _fill(self, fill: Fill) -> CaseJudge:
        if fill.case.op == "region":
            from runners.worker.checking.region_judge import RegionJudge

            judge = RegionJudge(fill, self._pages, self._job.seed, self._judge)
            self._forget()
            self._judge = judge
        else:
            self._forget()
            self._judge = OpJudge(fill, self._pages, self._job.seed)
        return self._judge
