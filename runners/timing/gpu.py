"""Slices of a call on a GPU."""

from time import perf_counter

import torch

from runners import gpu_timing
from runners.protocol import Observations, Slice
from runners.timing import Call

SAMPLES = 3
"""The fewest whose median ignores the first call after another process had the card."""


class GpuTimer:
    def __init__(self, call: Call, cold: bool) -> None:
        self._call, self._cold = call, cold

    def once(self) -> tuple[object, float]:
        start = perf_counter()
        result = self._call()
        torch.cuda.synchronize()
        return result, (perf_counter() - start) * 1e3

    def warm(self, calls: int | None) -> None:
        for _ in range(calls or 0):
            self.once()
        self.slice()

    def slice(self) -> Slice:
        return Slice(tuple(gpu_timing.sample(self._call, SAMPLES, self._cold)))

    def observations(self) -> Observations:
        self.slice()  # an idle card gives no reason for its low clock
        throttled = gpu_timing.throttled()
        launch_us = gpu_timing.launch_us(self._call)
        torch.cuda.synchronize()
        return Observations(1, launch_us, throttled)
