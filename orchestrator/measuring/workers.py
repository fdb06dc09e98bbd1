"""All the workers of a run, and the memory file that they share."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from orchestrator.config.suite import Backend, Suite
from orchestrator.machine import Machine
from orchestrator.machine.cgroups import available_memory
from orchestrator.measuring.environment import worker_environment
from orchestrator.measuring.nursery import Nursery
from orchestrator.measuring.worker import Worker
from orchestrator.planning import Lane, lanes_for, plan_lanes
from orchestrator.results import RunError
from orchestrator.results.schema import LIMIT
from runners.worker import linux
from runners.worker.backends import BUILT_IN_DEVICES, DEFAULT_DEVICES
from runners.worker.protocol import Job


class Assignment(NamedTuple):
    """A backend in a lane. It has a cell in every case, and no worker if the lane cannot run."""

    name: str
    lane: Lane
    worker: Worker | None


class Workers:
    def __init__(
        self,
        suite: Suite,
        machine: Machine,
        timed: bool,
        nursery: Nursery | None = None,
        with_limit: bool = True,
    ) -> None:
        self.suite, self.timed = suite, timed
        self._nursery, self._with_limit = nursery, timed and with_limit
        self.assignments: list[Assignment] = []
        self.limits: dict[Lane, Worker] = {}
        self._lanes = plan_lanes(suite, machine)
        self._interpreting = not timed and machine.gpu is None
        self._allocates = all(case.allocate for case in suite.cases)
        self._all: list[Worker] = []
        # It lasts the whole run, so that a page is zeroed and mapped once and not once a case.
        self._arena = linux.memory_file("operands")
        referee = Backend("referee", "", moved=suite.backends[0].moved)
        self.referee = self._add(referee, Job("referee", _home(machine), seed=suite.seed), {})

    def __enter__(self) -> Self:
        try:
            self._assemble()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._all:
            worker.kill()
        for worker in self._all:
            worker.close()
        os.close(self._arena)

    def _assemble(self) -> None:
        """Starts every worker that is known to have cells before it waits for any of them."""
        self.referee.start()
        firsts: dict[str, Worker] = {}
        home = self._lanes[0]
        if home.skipped:
            home = replace(home, threads=1, cpus=home.cpus[:1])
        for backend in self.suite.backends:
            if backend.use in BUILT_IN_DEVICES:
                self._enter(backend, BUILT_IN_DEVICES[backend.use], backend.use == "triton")
            else:
                firsts[backend.name] = self._add(backend, *self._job(backend, home))
                firsts[backend.name].start()
        for backend in self.suite.backends:
            if first := firsts.get(backend.name):
                self._enter_users(backend, first)
        order = [backend.name for backend in self.suite.backends]
        self.assignments.sort(key=lambda e: (self._lanes.index(e.lane), order.index(e.name)))
        self.ready(self._allocates)
        if broken := self.referee.broken:
            advice = "Check that `python -c 'import torch, runners._native'` works."
            raise RunError(f"workers {broken.detail}. {advice}")

    def _enter_users(self, backend: Backend, first: Worker) -> None:
        """Only a loaded module can say which devices it runs on."""
        first.load()
        if first.loaded is None:
            devices = self.suite.devices or DEFAULT_DEVICES
            self.assignments += [Assignment(backend.name, at, first) for at in self._where(devices)]
            return
        self._enter(backend, first.loaded.devices, first.loaded.uses_triton, first)
        if all(assignment.worker is not first for assignment in self.assignments):
            first.close()

    def _where(self, devices: tuple[str, ...]) -> list[Lane]:
        return lanes_for(devices, self._lanes)

    def _enter(
        self, backend: Backend, devices: tuple[str, ...], triton: bool, first: Worker | None = None
    ) -> None:
        interpreted = self._interpreting and triton and devices == ("cuda",)
        for lane in self._where(devices):
            worker = None
            if interpreted or not lane.skipped:
                job, own = self._job(backend, lane, interpreted)
                worker = first if first and first.job == job else self._add(backend, job, own)
                worker.start()
                if self._with_limit and lane not in self.limits:
                    self.limits[lane] = self._add(
                        Backend(LIMIT, ""), replace(job, role="limit", use="", options={}), {}
                    )
                    self.limits[lane].start()
            self.assignments.append(Assignment(backend.name, lane, worker))

    def _job(
        self, backend: Backend, lane: Lane, interpreted: bool = False
    ) -> tuple[Job, Mapping[str, str]]:
        job = Job(
            "backend",
            lane.cpus,
            device=lane.device,
            use=backend.loads,
            timed=self.timed,
            interpreted=interpreted,
            cold=self.timed and lane.cache == "cold",
            flush_bytes=lane.flush_bytes,
            seed=self.suite.seed,
            allocates=self._allocates,
            options=backend.options,
        )
        return job, backend.env | ({"TRITON_INTERPRET": "1"} if self._interpreting else {})

    def _add(self, backend: Backend, job: Job, own: Mapping[str, str]) -> Worker:
        self._all.append(Worker(backend, job, own, self._arena, self.suite.timeout, self._nursery))
        return self._all[-1]

    def timed_workers(self) -> Iterator[Worker]:
        yield from (assignment.worker for assignment in self.assignments if assignment.worker)
        yield from self.limits.values()

    def ready(self, allocates: bool) -> None:
        """Replaces the workers that the last case cost, and those whose malloc is set otherwise."""
        for worker in self.timed_workers():
            if worker.job.allocates != allocates:
                worker.close()
                worker.job = replace(worker.job, allocates=allocates)
        members = [self.referee, *self.timed_workers()]
        for worker in members:
            worker.start()
        for worker in members:
            worker.load()

    def room(self) -> int:
        """The memory that a case may use, counting the pages that earlier cases leave it."""
        return available_memory() + os.fstat(self._arena).st_blocks * 512 - self._flush_bytes()

    def reserve(self, operand_bytes: int) -> None:
        size = operand_bytes + self._flush_bytes()
        if size > os.fstat(self._arena).st_size:
            os.ftruncate(self._arena, size)

    def _flush_bytes(self) -> int:
        lanes = (each.lane for each in self.assignments if each.worker and self.timed)
        return max((lane.flush_bytes for lane in lanes), default=0)


def nursery_for(suite: Suite) -> Nursery:
    """One that has begun to import torch for the referee and for each lane, side by side."""
    nursery, machine = Nursery(), Machine.here()
    lanes = (lane.cpus for lane in plan_lanes(suite, machine) if lane.wanted and not lane.skipped)
    for cpus in (_home(machine), *lanes):
        nursery.prepare(None, worker_environment(len(cpus), {}), cpus)
    return nursery


def _home(machine: Machine) -> tuple[int, ...]:
    """Pages lie on the NUMA node that touches them first, which is where the lanes begin."""
    return tuple(cpu.id for cpu in machine.topology.nodes()[0])[: machine.topology.usable]
