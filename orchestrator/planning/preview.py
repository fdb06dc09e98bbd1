"""The text of `orchestrate plan`."""

from collections.abc import Iterator
from datetime import timedelta

from orchestrator import planning
from orchestrator.config.suite import Suite
from orchestrator.machine import Machine
from orchestrator.machine.cgroups import available_memory
from orchestrator.planning import memory_needed, size_text
from runners.worker.backends import BUILT_IN_DEVICES, DEFAULT_DEVICES


def preview(suite: Suite, machine: Machine) -> Iterator[str]:
    lanes = planning.plan_lanes(suite, machine)
    members: dict[planning.Lane, list[str]] = {lane: [] for lane in lanes}
    for backend in suite.backends:
        # A user's module would have to be run to learn its devices.
        devices = BUILT_IN_DEVICES.get(backend.use, suite.devices or DEFAULT_DEVICES)
        for lane in planning.lanes_for(devices, lanes):
            members[lane].append(backend.name)
    running = [names for lane, names in members.items() if names and not lane.skipped]
    cells = sum(map(len, running))
    workers = cells + len(running) + 1
    overhead = workers * planning.WORKER_BYTES + max(lane.flush_bytes for lane in lanes)
    room = max(available_memory() - overhead, 0)

    width = max(len(case.name) for case in suite.cases)
    fitting = []
    for case in suite.cases:
        line = f"{case.name:{width}}  {case.dtype:4}  {case.op:15}"
        if reason := planning.too_large(case, room):
            yield f"{line}  skipped: {reason}"
        else:
            fitting.append(case)
            yield f"{line}  {size_text(memory_needed(case)):>9}"
    yield f"\n{suite.name} on {machine.label}, against {suite.baseline}"
    for lane, names in members.items():
        if names:
            place = f"CPUs {','.join(map(str, lane.cpus))}, {lane.cache} cache"
            note = f"skipped: {lane.skipped}" if lane.skipped else place
            yield f"  {lane.device} x{lane.threads}: {', '.join(names)} ({note})"
    seconds = cells * sum(map(planning.rough_seconds, fitting))
    seconds += planning.WORKER_START_SECONDS * max(workers / machine.topology.usable, 1)
    peak = overhead + max(map(memory_needed, fitting), default=0)
    yield (
        f"{len(fitting)} cases, {cells * len(fitting)} cells to time; "
        f"peak memory about {size_text(peak)}; duration about {timedelta(seconds=round(seconds))}"
    )
