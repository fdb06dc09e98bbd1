"""A profiler trace's events as trees, with each GPU kernel's time given to what launched it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

MODULE = "nn.Module: "

_KERNELS = ("kernel", "gpu_memcpy", "gpu_memset")
_LAUNCHES = ("cuda_runtime", "cuda_driver")


@dataclass
class Event:
    name: str
    category: str
    start: float
    duration: float
    args: dict[str, Any]
    launched: float = 0.0
    """For a launch, the time of its kernels. All times are in microseconds."""
    children: list["Event"] = field(default_factory=list)

    def walk(self) -> Iterator["Event"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def kernel_time(self) -> float:
        return sum(event.launched for event in self.walk())


def nest(records: list[dict[str, Any]]) -> list[Event]:
    """The outermost operators, launches, annotations and modules of every thread, by start."""
    records = [record for record in records if record.get("ph") == "X"]
    kernels: dict[Any, float] = defaultdict(float)
    for record in records:
        if record.get("cat") in _KERNELS:
            kernels[record["args"].get("correlation")] += float(record["dur"])
    roots: list[Event] = []
    open_events: dict[Any, list[Event]] = defaultdict(list)
    for record in sorted(records, key=lambda each: (float(each["ts"]), -float(each["dur"]))):
        name, category, args = str(record["name"]), record.get("cat"), record.get("args", {})
        if category not in ("cpu_op", "user_annotation", *_LAUNCHES) and MODULE not in name:
            continue
        event = Event(name, str(category), float(record["ts"]), float(record["dur"]), args)
        if category in _LAUNCHES:
            event.launched = kernels.pop(args.get("correlation"), 0.0)
        around = open_events[record.get("pid"), record.get("tid")]
        # By its middle, since rounding can put an event's end just past its parent's.
        while around and around[-1].start + around[-1].duration < event.start + event.duration / 2:
            around.pop()
        (around[-1].children if around else roots).append(event)
        around.append(event)
    return roots
