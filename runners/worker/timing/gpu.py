"""Timing on a GPU: device time from CUDA events, the host's launch cost, and the limit."""

import shutil
import subprocess
import time
from functools import cache, partial

import torch

from runners.worker.protocol import Observations, Slice
from runners.worker.timing import Work

# The fewest whose median ignores the first call after another process had the card.
_SAMPLES = 3
# Half a millisecond at 2 GHz: enough for the host to queue a few kernels and two events.
_HOLD_CYCLES = 1_000_000
# A call that synchronises outlasts any hold, so holds stop growing at about 8 ms.
_LONGEST_HOLD_CYCLES = 16 * _HOLD_CYCLES
# Replacement in L2 is not strictly oldest-first, so one cache's worth would leave lines behind.
_FLUSH_FACTOR = 4
# Few enough calls that the driver's launch queue never fills and blocks the host.
_LAUNCH_BLOCK = 10
_LAUNCH_BLOCKS = 25

_SLOWDOWNS = {
    "sw_power_cap": "its power cap",
    "sw_thermal_slowdown": "heat",
    "hw_thermal_slowdown": "heat",
    "hw_power_brake_slowdown": "its power supply",
}


class GpuTimer:
    def __init__(self, call: Work, cold: bool) -> None:
        self._call, self._cold = call, cold

    def once(self) -> tuple[object, float]:
        start = time.perf_counter()
        result = self._call()
        torch.cuda.synchronize()
        return result, (time.perf_counter() - start) * 1e3

    def warm(self, calls: int | None) -> None:
        for _ in range(calls or 0):
            self.once()
        self.slice()

    def slice(self) -> Slice:
        return Slice(tuple(sample(self._call, _SAMPLES, self._cold)))

    def observations(self) -> Observations:
        self.slice()  # an idle card gives no reason for its low clock
        return Observations(1, throttled=throttled(), launch_us=launch_us(self._call))


def sample(call: Work, count: int, cold: bool) -> list[float]:
    """Milliseconds of device time for each of `count` calls.

    A spinning kernel holds the stream until the whole call is queued, so that the host's launch
    cost stays out. With `cold`, L2 is first flushed by reading: writing would leave dirty lines,
    and the call would pay for their write-back.
    """
    pairs: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
    hold = _HOLD_CYCLES
    while len(pairs) < count:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(hold)
        if cold:
            _flush_buffer().sum()
        start.record()
        call()
        end.record()
        queued_late = start.query()
        end.synchronize()
        if queued_late and hold < _LONGEST_HOLD_CYCLES:
            hold *= 4
        else:
            pairs.append((start, end))
    return [start.elapsed_time(end) for start, end in pairs]


def launch_us(call: Work) -> float:
    """Microseconds that the host spends in one call, without waiting for the device."""
    costs = []
    for _ in range(_LAUNCH_BLOCKS):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(_LAUNCH_BLOCK):
            call()
        costs.append((time.perf_counter() - began) / _LAUNCH_BLOCK * 1e6)
    torch.cuda.synchronize()
    # Other load on the host only ever adds time, and it comes in bursts longer than a block.
    return min(costs)


def limit_calls(read_bytes: int, written_bytes: int) -> list[Work]:
    """Plain streaming passes over that many bytes. The quickest of them is the limit."""
    from runners.worker.timing.gpu_stream import VARIANTS, stream, words

    source = torch.randint(1, 2**31 - 1, (words(read_bytes),), dtype=torch.int32, device="cuda")
    target = torch.empty(words(written_bytes), dtype=torch.int32, device="cuda")
    return [partial(stream, source, target, *variant) for variant in VARIANTS]


def throttled() -> str | None:
    """What is holding the card's clocks down just now, if anything is and nvidia-smi can tell."""
    if shutil.which("nvidia-smi") is None:
        return None
    card = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
    fields = ",".join(f"clocks_throttle_reasons.{name}" for name in _SLOWDOWNS)
    query = ["nvidia-smi", f"--id=GPU-{card}", f"--query-gpu={fields}", "--format=csv,noheader"]
    states = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split(",")
    causes = {
        cause
        for cause, state in zip(_SLOWDOWNS.values(), states, strict=False)
        if state.strip() == "Active"
    }
    return " and ".join(sorted(causes)) or None


@cache
def _flush_buffer() -> torch.Tensor:
    size = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return torch.ones(_FLUSH_FACTOR * size // 4, dtype=torch.float32, device="cuda")
