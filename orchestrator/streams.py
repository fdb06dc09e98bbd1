"""Standard streams that may be closed, or lose their reader, at no cost to the work."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

NO_READER = (errno.EPIPE, errno.EIO, errno.EBADF, errno.ECONNRESET)
"""As after `| head -1`, or when the terminal has gone. A full disk is still an error."""


class _Unheard(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in NO_READER:
                raise
            return len(data)


@contextmanager
def steady_streams() -> Iterator[None]:
    # Otherwise a file opened later takes a closed stream's number, which workers' streams replace.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    before = {}
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        if (stream := getattr(sys, name)) is getattr(sys, f"__{name}__"):  # not redirected
            before[name] = stream
            buffer = io.BufferedWriter(_Unheard(descriptor, "w", closefd=False))
            encoding, errors = (stream.encoding, stream.errors) if stream else ("utf-8", "replace")
            setattr(sys, name, io.TextIOWrapper(buffer, encoding, errors, line_buffering=True))
    try:
        yield
    finally:
        for name, stream in before.items():
            getattr(sys, name).flush()
            setattr(sys, name, stream)
