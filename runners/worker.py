"""A worker process: `python -m runners.worker CHANNEL ARENA PARENT`.

It is sent a `Job`, and then requests that each name a method of the job's role. The reply is
what the method returns, or a `CellFailure`.
"""

import ctypes
import faulthandler
import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from runners.arena import Pages
from runners.protocol import CellFailure, Job

PR_SET_PDEATHSIG = 1
LONGEST_DETAIL = 600
"""Characters: a table cell's worth. A compiler's error can run to pages."""


def main(channel_descriptor: int, arena_descriptor: int, parent: int) -> None:
    # SIGKILL, because no other signal ends a stopped process.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    with suppress(OSError):
        # If memory runs out, lose a cell and not the run.
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable(all_threads=False)
    for descriptor in (channel_descriptor, arena_descriptor):
        os.set_inheritable(descriptor, False)
    channel = Connection(channel_descriptor)
    role = _take_role(channel.recv(), Pages(arena_descriptor))
    channel.send(None)
    while True:
        method, arguments = channel.recv()
        try:
            reply = getattr(role, method)(*arguments)
        except (Exception, SystemExit) as error:
            reply = _failure(error)
        channel.send(reply)


def _take_role(job: Job, pages: Pages) -> object:
    # Thread pools size and place themselves as their libraries load.
    os.sched_setaffinity(0, job.cpus)
    gc.disable()  # importing torch makes many objects and no garbage
    import torch

    from runners.checking.referee import Referee
    from runners.contender import Backend, Limit

    gc.freeze()
    gc.enable()
    torch.set_num_threads(len(job.cpus))
    torch.set_num_interop_threads(len(job.cpus))
    torch.set_grad_enabled(False)
    torch.manual_seed(job.seed)
    return {"referee": Referee, "backend": Backend, "limit": Limit}[job.role](job, pages)


def _failure(error: BaseException) -> CellFailure:
    if isinstance(error, CellFailure):
        return error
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
