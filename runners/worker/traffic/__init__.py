"""Effective bytes: what a perfect kernel must move, each distinct element read or written once."""

from collections.abc import Callable
from typing import Any

from runners.kernels.calls import Call
from runners.kernels.storage import storage_of
from runners.ops import OPS
from runners.worker.traffic.flow import Traffic, count, moves_of
from runners.worker.traffic.reach import Reach
from runners.worker.traffic.recording import record

__all__ = ["Traffic", "effective_bytes", "op_traffic"]


def op_traffic(op: str, arguments: dict[str, Any]) -> Traffic:
    """The traffic of one call of a key of `OPS`. Only the index tensors' values are read."""
    call = Call.of(OPS[op], arguments)
    moves, result = moves_of(call)
    return count(moves, [Reach.whole(result)], set(map(storage_of, call.tensors)))


def effective_bytes(fn: Callable[..., Any], *args: Any) -> int:
    """The bytes of its inputs that `fn(*args)` needs, plus those of its results and updates.

    `fn` runs once, in eager PyTorch. Whatever it writes to existing tensors is then undone.
    """
    return record(fn, args).traffic.total
