"""Timing on a GPU: device time from CUDA events, the host's launch cost, and the limit."""

import shutil
import subprocess
import time
from functools import cache, partial

import torch

from runners.worker.probing import NoProber, Prober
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
    def __init__(self, call: Work, cold: bool, own_streams: bool = False) -> None:
        """A call with `own_streams` does not wait for ours, and ends by synchronising."""
        self._call, self._cold, self._own_streams = call, cold, own_streams
        self.prober: Prober | NoProber = NoProber()

    def once(self) -> tuple[object, float]:
        start = time.perf_counter()
        result = self._call()
        torch.cuda.synchronize()
        return result, (time.perf_counter() - start) * 1e3

    def warm(self, calls: int | None) -> None:
        self.prober.begin()
        for _ in range(calls or 0):
            self._time(_HOLD_CYCLES)
        self.slice()

    def slice(self) -> Slice:
        self.prober.begin()
        samples: list[float] = []
        hold = _HOLD_CYCLES
        while len(samples) < _SAMPLES:
            ms, queued_late = self._time(hold)
            if queued_late and hold < _LONGEST_HOLD_CYCLES and not self._own_streams:
                hold *= 4
            else:
                samples.append(ms)
        return Slice(tuple(samples), readings=self.prober.readings())

    def _time(self, hold: int) -> tuple[float, bool]:
        """Milliseconds of device time for a call, and whether the device waited for the host.

        A spinning kernel holds the stream until the whole call is queued, so that the host's launch
        cost stays out. The inputs change after that hold and the probes are read after the last
        event, both in stream order, so work on a stream that the call does not join is wrong.
        """
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        before, after = self.prober.around(1, counted=True)
        torch.cuda._sleep(hold)
        before()
        if self._cold:
            # By reading: writing would leave dirty lines, and the call would pay for them.
            _flush_buffer().sum()
        if self._own_streams:
            torch.cuda.synchronize()
        self.prober.results.held = None
        start.record()
        self.prober.results.held = self._call()
        end.record()
        after()
        queued_late = start.query()
        torch.cuda.synchronize()
        return start.elapsed_time(end), queued_late

    def observations(self) -> Observations:
        self.slice()  # an idle card gives no reason for its low clock
        return Observations(1, throttled=throttled(), launch_us=self._launch_us())

    def _launch_us(self) -> float:
        """Microseconds that the host spends in one call, without waiting for the device."""
        costs, calls = [], min(self.prober.most_calls or _LAUNCH_BLOCK, _LAUNCH_BLOCK)
        for _ in range(_LAUNCH_BLOCKS):
            self.prober.restore_for(calls)()
            torch.cuda.synchronize()
            began = time.perf_counter()
            for _ in range(calls):
                self._call()
            costs.append((time.perf_counter() - began) / calls * 1e6)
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
