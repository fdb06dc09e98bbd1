"""Every call that is particular to Linux."""

import ctypes
import fcntl
import mmap
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MAP_READY = mmap.MAP_SHARED | mmap.MAP_POPULATE
"""A shared mapping that is in the page tables at once."""

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_RLIMIT_LOCKS = 10
_ADDR_NO_RANDOMIZE, _QUERY_PERSONALITY = 0x40000, 0xFFFFFFFF


def memory_file(name: str, append: bool = False) -> int:
    """The descriptor of a file in memory. Containers cap /dev/shm at 64 MB, but not this."""
    descriptor = os.memfd_create(f"stridebench-{name}")
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND if append else 0)
    return descriptor


def die_with_parent() -> None:
    # SIGKILL, because no other signal ends a stopped process.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):  # if memory runs out, lose a cell and not the run
        Path("/proc/self/oom_score_adj").write_text("1000")


@contextmanager
def adopting() -> Iterator[None]:
    """Descendants that are orphaned meanwhile become this process's children."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    try:
        yield
    finally:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))


def mark(process: int, number: int) -> None:
    """Marks a process and all that it will start, in a resource limit that Linux does not enforce.

    That is inherited through `setsid`, a double fork and an emptied environment alike.
    """
    with suppress(OSError, ValueError):  # a sandbox may refuse, and the process group must do
        _, hard = resource.prlimit(process, _RLIMIT_LOCKS)
        resource.prlimit(process, _RLIMIT_LOCKS, (number, hard))


def marked(number: int) -> Iterator[int]:
    for process in map(int, filter(str.isdigit, os.listdir("/proc/"))):
        with suppress(OSError):  # it has ended, or is another user's
            if resource.prlimit(process, _RLIMIT_LOCKS)[0] == number:
                yield process


@contextmanager
def fixed_addresses() -> Iterator[None]:
    """Programs started meanwhile all get the same stack, heap and library addresses.

    Random ones alias differently in the caches, which can make a worker slower than its twin for
    its whole life. A sandbox may refuse the request, and then nothing changes.
    """
    personality = ctypes.CDLL(None).personality
    before = personality(ctypes.c_ulong(_QUERY_PERSONALITY))
    personality(before | _ADDR_NO_RANDOMIZE)
    try:
        yield
    finally:
        personality(before)


def cpu_name() -> str | None:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for key, _, value in lines if key.strip() == "model name"), None)


def allowed_cpus() -> tuple[int, ...]:
    return tuple(sorted(os.sched_getaffinity(0)))


def pin(cpus: Iterable[int], thread: int = 0) -> None:
    with suppress(ProcessLookupError):
        os.sched_setaffinity(thread, cpus)


def cpu_times() -> dict[int, int]:
    """The nanoseconds that each thread of this process has run."""
    times = {}
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(OSError):  # the thread has ended
            # The id of a thread's CPU clock, as pthread_getcpuclockid builds it.
            times[thread] = time.clock_gettime_ns(~thread << 3 | 6)
    return times


def waits(threads: Iterable[int]) -> dict[int, int]:
    """Nanoseconds that each thread has spent ready to run while its CPU ran another."""
    found = {}
    for thread in threads:
        with suppress(OSError):  # the thread has ended, or the kernel keeps no such figure
            found[thread] = int(Path(f"/proc/self/task/{thread}/schedstat").read_text().split()[1])
    return found


def keep_freed_memory() -> None:
    """Has malloc reuse even the largest blocks, which it would unmap and then fault in again."""
    for setting, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
        ctypes.CDLL(None).mallopt(setting, value)


def return_freed_memory() -> None:
    ctypes.CDLL(None).malloc_trim(0)


def protect(mapping: mmap.mmap, start: int, size: int, writable: bool) -> None:
    """Sets whether whole pages within a part of a mapping may be written through it."""
    first, end = start + -start % mmap.PAGESIZE, (start + size) // mmap.PAGESIZE * mmap.PAGESIZE
    if first < end:
        address = ctypes.byref(ctypes.c_char.from_buffer(mapping, first))
        rights = mmap.PROT_READ | mmap.PROT_WRITE * writable
        ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(end - first), rights)


def linked_libraries(library: Path) -> list[Path]:
    """Those that it loads, other than the system's."""
    listed = subprocess.run(["ldd", library], capture_output=True, text=True, check=False).stdout
    found = re.findall(r"=> (/.*) \(0x", listed)
    return [Path(name) for name in found if not name.startswith(("/lib", "/usr/lib"))]
