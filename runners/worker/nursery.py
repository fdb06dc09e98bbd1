"""Imports torch once, and forks workers: `python -m runners.worker.nursery SOCKET PARENT CPU...`.

It never loads a backend or makes a call, so a worker that it forks is as new as one that was
started by itself, at a hundredth of the cost.
"""

import gc
import json
import mmap
import os
import socket
import sys
import time
from contextlib import suppress
from importlib import import_module
from random import Random

from runners.worker import linux, relocation
from runners.worker.__main__ import main as work

_clutter: list[object] = []


def main(descriptor: int, parent: int, *cpus: int) -> None:
    linux.die_with_parent()
    linux.pin(cpus)
    gc.disable()
    with suppress(Exception):  # each worker will fail in the same way, and say why
        import_module("runners.worker.roles")
    gc.freeze()
    control = socket.socket(fileno=descriptor)
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 1 << 16, 3)
        if not message:
            return None
        if middle := os.fork():
            os.waitpid(middle, 0)
            control.send(b"adopted")
            for each in descriptors:
                os.close(each)
            continue
        # A process in between ends at once, so that the orchestrator adopts the worker.
        middle = os.getpid()
        if worker := os.fork():
            os.setpgid(worker, worker)
            control.send(str(worker).encode())
            os._exit(0)
        control.close()
        channel, arena, output = descriptors
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        while os.getppid() == middle:
            time.sleep(0.001)
        _scatter()
        relocation.redirect(json.loads(message))
        return work(channel, arena, parent)


def _scatter() -> None:
    """Gives this worker luck of its own: forks would put everything at the same addresses."""
    dice = Random()
    # Small blocks are Python's own, and larger ones malloc's. Half are freed, to leave holes.
    blocks = [bytearray(int(2 ** dice.uniform(3, 13))) for _ in range(dice.randrange(500, 1500))]
    _clutter.extend(dice.sample(blocks, len(blocks) // 2))
    _clutter.append(mmap.mmap(-1, mmap.PAGESIZE * dice.randrange(1, 512)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
