"""A worker process: `python -m runners.worker CHANNEL ARENA PARENT`.

It is sent a `Job`, and then requests, which the job's role answers.
"""

import faulthandler
import gc
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from runners.worker import linux, namesake
from runners.worker.arena import Pages
from runners.worker.protocol import CellFailure, Job, Request, decode, encode

LONGEST_DETAIL = 600
"""Characters: a table cell's worth. A compiler's error can run to pages."""


def main(channel_descriptor: int, arena_descriptor: int, parent: int) -> None:
    linux.die_with_parent()
    if os.getppid() != parent:
        return
    faulthandler.enable(all_threads=False)
    for descriptor in (channel_descriptor, arena_descriptor):
        os.set_inheritable(descriptor, False)
    channel = Connection(channel_descriptor)
    job = decode(channel.recv_bytes())
    answer = _take_role(job, Pages(arena_descriptor))
    reply = None
    while True:
        channel.send_bytes(encode(reply))
        request = decode(channel.recv_bytes())
        try:
            reply = answer(request)
        except (Exception, SystemExit) as error:
            reply = _failure(error, job)


def _take_role(job: Job, pages: Pages) -> Callable[[Request[Any]], object]:
    linux.pin(job.cpus)  # thread pools size and place themselves as their libraries load
    gc.disable()  # importing torch makes many objects and no garbage
    import torch

    if job.role == "referee":  # it alone needs NumPy, which a backend's own Python may lack
        from runners.worker.checking.referee import Referee
    from runners.worker.roles import BackendRole, LimitRole

    gc.freeze()
    gc.enable()
    torch.set_num_threads(len(job.cpus))
    torch.set_num_interop_threads(len(job.cpus))
    torch.set_grad_enabled(False)
    torch.manual_seed(job.seed)
    job = replace(job, use=namesake.admit(job.use))
    if job.role == "referee":
        return Referee(job, pages).answer
    return (LimitRole if job.role == "limit" else BackendRole)(job, pages).answer


def _failure(error: BaseException, job: Job) -> CellFailure:
    if isinstance(error, CellFailure):
        return error
    if job.use == "triton" and isinstance(error, ModuleNotFoundError) and error.name == "triton":
        return CellFailure("skipped", "triton is not installed; `pip install triton` brings it")
    text = " ".join(str(error).split())[:LONGEST_DETAIL]
    if isinstance(error, NotImplementedError):
        return CellFailure("unsupported", text or "the backend raised NotImplementedError")
    if type(error).__module__.startswith("runners."):  # written to be read as it is
        return CellFailure("error", text)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}:{frame.lineno}"
    return CellFailure("error", f"{type(error).__name__}: {text} ({where})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
