"""Ends whatever a worker has started: `python -m runners.worker.sweeper MARK`.

It waits for a byte from the orchestrator, or for the end of file that its death brings.
"""

import os
import signal
import sys
from contextlib import suppress

from runners.worker import linux


def main(mark: int) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):  # as from `pkill python`
        signal.signal(number, signal.SIG_IGN)
    os.read(0, 1)
    killed: set[int] = set()
    while found := set(linux.marked(mark)) - killed:  # some may have forked meanwhile
        for process in found:
            with suppress(OSError):
                os.kill(process, signal.SIGKILL)
        killed |= found


if __name__ == "__main__":
    main(int(sys.argv[1]))
