"""Times one call, a slice at a time, on the CPU or on a GPU."""

from collections.abc import Callable
from typing import Protocol

from runners.worker.probing import NoProber, Prober
from runners.worker.protocol import Observations, Slice

Work = Callable[[], object]


class Timer(Protocol):
    prober: Prober | NoProber

    def once(self) -> tuple[object, float]:
        """Makes the call. Returns its result and its milliseconds on the wall clock."""

    def warm(self, calls: int | None) -> None:
        """Untimed calls before the first round: that many, or as many as it takes."""

    def slice(self) -> Slice: ...

    def observations(self) -> Observations: ...
