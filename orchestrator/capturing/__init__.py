"""From a program, or a record of one, to a config of its memory-bound calls."""

import gzip
import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from orchestrator.capturing.scripts import ScriptFailed, run_script
from orchestrator.capturing.writing import Destination
from runners.capture.findings import CaptureError, Findings

__all__ = ["CaptureError", "ScriptFailed", "capture_call", "capture_source"]

_KINDS = "a Python script (.py), a profiler trace (JSON, plain or gzipped) or an operator log"


def capture_call(call: Callable[[], Any], name: str, output: Path) -> tuple[Any, list[str]]:
    """Returns what `call` returned, and the lines that say what was written."""
    destination = Destination(output)

    from runners.capture.watching import watch

    result, findings = watch(call)
    return result, destination.write(findings, name)


def capture_source(source: Path, arguments: Sequence[str], output: Path) -> list[str]:
    try:
        content = source.read_bytes()
    except OSError as error:
        raise CaptureError(f"cannot read {source}: {error.strerror}. Name {_KINDS}.") from None
    if source.suffix == ".py":
        return capture_call(lambda: run_script(source, arguments), source.name, output)[1]
    if arguments:
        raise CaptureError(f"{source} is not a script, so it takes no arguments: {arguments[0]}")
    destination = Destination(output)
    try:
        findings = _read(content)
    except CaptureError as error:
        raise CaptureError(f"{source}: {error}") from None
    return destination.write(findings, source.name)


def _read(content: bytes) -> Findings:
    from runners.capture.logs import is_log, read_log
    from runners.capture.traces import read_trace

    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, OSError, zlib.error) as error:
        raise CaptureError(f"is a damaged gzip file ({error}). Copy it again.") from None
    text = content.decode(json.detect_encoding(content), "replace")
    if is_log(text):
        return read_log(text)
    if text.lstrip().startswith(("{", "[")):
        return read_trace(text)
    raise CaptureError(f"is not {_KINDS}.")
