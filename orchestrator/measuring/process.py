"""One worker process: started, woken for each request, watched, and stopped again."""

import os
import secrets
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from multiprocessing import Pipe
from typing import Any

import psutil

from orchestrator.config.suite import Backend
from orchestrator.measuring.awake import clock
from orchestrator.measuring.environment import python
from orchestrator.measuring.nursery import Forked, Nursery, fork
from orchestrator.planning import size_text
from runners.worker import linux
from runners.worker.protocol import CellFailure, Job, Reply, Request, decode, encode

POLL_SECONDS = 0.1
"""How often a busy worker's memory is looked at. A leak gains under 1 GB in that time."""

START_SECONDS = 300
"""For importing torch, which can take minutes from a cluster's network file system."""

OUTPUT_TAIL = 4000


class WorkerProcess:
    """Every request returns its reply or raises `CellFailure`. After a fault, `alive` is false."""

    def __init__(
        self,
        job: Job,
        environment: Mapping[str, str],
        arena: int,
        backend: Backend,
        nursery: Nursery | None = None,
    ) -> None:
        self.memory_limit: float = inf
        self._channel, theirs = Pipe()
        # What a backend prints reaches neither the terminal nor the channel.
        self._output = linux.memory_file("output", append=True)
        descriptors = (theirs.fileno(), arena)
        program = backend.python
        self._process: Forked | subprocess.Popen[bytes]
        with theirs, linux.fixed_addresses():
            if nursery:
                parent = nursery.prepare(program, environment, job.cpus)
                self._process = fork(parent, (*descriptors, self._output), backend.moved)
            else:
                self._process = subprocess.Popen(
                    python("-P", "runners.worker", *descriptors, os.getpid(), program=program),
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=descriptors,
                    process_group=0,  # Ctrl-C goes to the orchestrator alone
                )
        mark = 1 << 62 | secrets.randbits(62)
        linux.mark(self._process.pid, mark)
        self._sweeper = subprocess.Popen(
            python("-IS", "runners.worker.sweeper", mark),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._usage = psutil.Process(self._process.pid)
        self._channel.send_bytes(encode(job))

    @property
    def alive(self) -> bool:
        return not self._channel.closed

    def close_if_dead(self) -> None:
        """A stopped worker can be killed too, as when another's leak exhausts the memory."""
        if self.alive and self._process.poll() is not None:
            self.close()

    def await_start(self) -> None:
        self._receive(START_SECONDS)

    def request(self, request: Request[Reply], timeout: float) -> Reply:
        os.ftruncate(self._output, 0)
        self._signal(signal.SIGCONT)
        with suppress(OSError):  # it has died, which the wait for its reply reports
            self._channel.send_bytes(encode(request))
        reply: Reply | CellFailure = self._receive(timeout)
        self._stop()
        if isinstance(reply, CellFailure):
            raise reply
        return reply

    def _stop(self) -> None:
        """Another may continue it before we look, as when a whole job is suspended and resumed."""
        pid, changes = self._process.pid, os.WSTOPPED | os.WEXITED | os.WCONTINUED | os.WNOWAIT
        while True:
            with suppress(ChildProcessError):  # it has died, which the next wait shows
                os.waitid(os.P_PID, pid, os.WCONTINUED | os.WNOHANG)
            self._signal(signal.SIGSTOP)
            change = os.waitid(os.P_PID, pid, changes)
            if change is None or change.si_code != os.CLD_CONTINUED:
                return

    def private_memory(self) -> int:
        """Resident bytes apart from the shared operands and libraries, with what it has printed."""
        usage = self._usage.memory_info()
        return int(usage.rss - usage.shared) + os.fstat(self._output).st_size

    def _receive(self, timeout: float) -> Any:
        deadline = clock() + timeout
        try:
            while True:
                ready = self._channel.poll(POLL_SECONDS)
                if (held := self.private_memory()) > self.memory_limit:
                    detail = f"its memory grew to {size_text(held)}; look for a leak in each call"
                    raise CellFailure("error", detail)
                if ready:
                    return decode(self._channel.recv_bytes())
                if self._process.poll() is not None:  # a child of its own holds the channel open
                    raise EOFError
                if clock() > deadline:
                    detail = "ran out of time; mend the hang, or raise `timeout` in the config"
                    raise CellFailure("timeout", detail)
        except (EOFError, OSError, psutil.Error):
            failure = CellFailure("error", self._cause_of_death())
        except CellFailure as fault:
            failure = fault
        self.close()
        raise failure

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        status = self._process.returncode or 0
        start = max(os.fstat(self._output).st_size - OUTPUT_TAIL, 0)
        output = os.pread(self._output, OUTPUT_TAIL, start).decode(errors="replace")
        # faulthandler lists the innermost frame first, after whatever the backend printed.
        printed, _, trace = output.partition("Fatal Python error")
        frames = [line for line in trace.splitlines() if line.lstrip().startswith("File ")]
        clues = [line.strip()[:200] for line in (*printed.strip().splitlines()[-1:], *frames[:1])]
        if status == -signal.SIGKILL:
            clues.append("the kernel does that when memory runs out")
        if status >= 0:
            return "; ".join([f"the worker exited with status {status}", *clues])
        cause = f"{signal.Signals(-status).name} ({signal.strsignal(-status)})"
        return "; ".join([f"the worker died of {cause}", *clues])

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def kill(self) -> None:
        if self.alive:
            self._signal(signal.SIGKILL)

    def close(self) -> None:
        if self.alive:
            self.kill()
            self._channel.close()
            os.close(self._output)
            self._process.wait()
            self._sweeper.communicate(b"x")
