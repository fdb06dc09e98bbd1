"""Forks workers from processes that have imported torch, for commands that need dozens of them."""

import json
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

import psutil

from orchestrator.measuring.environment import python
from runners.worker import linux


class Forked:
    """An adopted worker, with as much of `Popen` as is asked of one."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> None:
        try:
            if self.returncode is None:
                self.returncode = int(psutil.Process(self.pid).wait(timeout) or 0)
        except psutil.TimeoutExpired:
            raise subprocess.TimeoutExpired("worker", timeout or 0) from None


class Nursery:
    def __init__(self) -> None:
        self._parents: dict[str, tuple[subprocess.Popen[bytes], socket.socket]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, control in self._parents.values():
            process.kill()
            process.wait()
            control.close()

    def prepare(
        self, program: str | None, environment: Mapping[str, str], cpus: Sequence[int]
    ) -> socket.socket:
        """Returns at once. Libraries read these three as they load, so each has its own parent."""
        key = json.dumps([program, environment, cpus], sort_keys=True)
        if key in self._parents and self._parents[key][0].poll() is not None:
            self._parents.pop(key)[1].close()
        if key not in self._parents:
            control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            arguments = (theirs.fileno(), os.getpid(), *cpus)
            with theirs, linux.fixed_addresses():
                process = subprocess.Popen(
                    python("-P", "runners.worker.nursery", *arguments, program=program),
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    process_group=0,
                )
            self._parents[key] = process, control
        return self._parents[key][1]


def fork(control: socket.socket, descriptors: Sequence[int], moved: Mapping[str, str]) -> Forked:
    """`descriptors` are the worker's channel, the arena and its output."""
    with linux.adopting():
        socket.send_fds(control, [json.dumps(moved).encode()], descriptors)
        if not (pid := control.recv(32)).isdigit() or not control.recv(32):
            raise OSError(0, "it ended before it could start a worker")
    return Forked(int(pid))
