"""All the workers of a run, and the memory file that they share."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from orchestrator.machine import Machine
from orchestrator.machine.cgroups import available_memory
from orchestrator.measuring.seat import Seat
from orchestrator.planning import Lane, lanes_for, plan_lanes
from orchestrator.results.schema import LIMIT
from orchestrator.suite import Backend, Suite
from runners.backends import BUILT_IN_DEVICES, DEFAULT_DEVICES
from runners.protocol import Job


class Entrant(NamedTuple):
    """A backend in a lane. It has a cell in every case, and no seat if the lane cannot run."""

    name: str
    lane: Lane
    seat: Seat | None


class Crew:
    def __init__(self, suite: Suite, machine: Machine, timed: bool) -> None:
        self.suite, self.timed = suite, timed
        self.entrants: list[Entrant] = []
        self.limits: dict[Lane, Seat] = {}
        self._lanes = plan_lanes(suite, machine)
        self._interpreting = not timed and machine.gpu is None
        self._seats: list[Seat] = []
        # A memfd, because containers cap /dev/shm at 64 MB. It lasts the whole run, so that a
        # page is zeroed and mapped once and not once a case.
        self._arena = os.memfd_create("stridebench-operands")
        # Pages lie on the NUMA node that touches them first, which is where the lanes begin.
        home = tuple(cpu.id for cpu in machine.topology.nodes()[0])[: machine.topology.usable]
        self.referee = self._seat("referee", Job("referee", home, seed=suite.seed), {})

    def __enter__(self) -> Self:
        try:
            self._assemble()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for seat in self._seats:
            seat.kill()
        for seat in self._seats:
            seat.close()
        os.close(self._arena)

    def _assemble(self) -> None:
        """Starts every worker that is known to have cells before it waits for any of them."""
        self.referee.start()
        scouts: dict[str, Seat] = {}
        home = self._lanes[0]
        if home.skipped:
            home = replace(home, threads=1, cpus=home.cpus[:1])
        for backend in self.suite.backends:
            if backend.use in BUILT_IN_DEVICES:
                self._enter(backend, BUILT_IN_DEVICES[backend.use], backend.use == "triton")
            else:
                scouts[backend.name] = self._seat(backend.name, *self._job(backend, home))
                scouts[backend.name].start()
        for backend in self.suite.backends:
            if scout := scouts.get(backend.name):
                self._enter_users(backend, scout)
        order = [backend.name for backend in self.suite.backends]
        self.entrants.sort(key=lambda e: (self._lanes.index(e.lane), order.index(e.name)))
        self.ready()

    def _enter_users(self, backend: Backend, scout: Seat) -> None:
        """Only a loaded module can say which devices it runs on."""
        scout.load()
        if scout.greeting is None:
            devices = self.suite.devices or DEFAULT_DEVICES
            self.entrants += [Entrant(backend.name, at, scout) for at in self._where(devices)]
            return
        self._enter(backend, scout.greeting.devices, scout.greeting.uses_triton, scout)
        if all(entrant.seat is not scout for entrant in self.entrants):
            scout.close()

    def _where(self, devices: tuple[str, ...]) -> list[Lane]:
        return lanes_for(devices, self._lanes)

    def _enter(
        self, backend: Backend, devices: tuple[str, ...], triton: bool, scout: Seat | None = None
    ) -> None:
        interpreted = self._interpreting and triton and devices == ("cuda",)
        for lane in self._where(devices):
            seat = None
            if interpreted or not lane.skipped:
                job, own = self._job(backend, lane, interpreted)
                seat = scout if scout and scout.job == job else self._seat(backend.name, job, own)
                seat.start()
                if self.timed and lane not in self.limits:
                    self.limits[lane] = self._seat(LIMIT, replace(job, role="limit", use=""), {})
                    self.limits[lane].start()
            self.entrants.append(Entrant(backend.name, lane, seat))

    def _job(
        self, backend: Backend, lane: Lane, interpreted: bool = False
    ) -> tuple[Job, Mapping[str, str]]:
        job = Job(
            "backend",
            lane.cpus,
            device=lane.device,
            use=backend.use,
            timed=self.timed,
            interpreted=interpreted,
            cold=self.timed and lane.cache == "cold",
            flush_bytes=lane.flush_bytes,
            seed=self.suite.seed,
        )
        return job, backend.env | ({"TRITON_INTERPRET": "1"} if self._interpreting else {})

    def _seat(self, name: str, job: Job, own: Mapping[str, str]) -> Seat:
        self._seats.append(Seat(name, job, own, self._arena, self.suite.timeout))
        return self._seats[-1]

    def contenders(self) -> Iterator[Seat]:
        yield from (entrant.seat for entrant in self.entrants if entrant.seat)
        yield from self.limits.values()

    def ready(self) -> None:
        """Replaces the workers that the last case cost."""
        seats = [self.referee, *self.contenders()]
        for seat in seats:
            seat.start()
        for seat in seats:
            seat.load()

    def room(self) -> int:
        """The memory that a case may use, counting the pages that earlier cases leave it."""
        return available_memory() + os.fstat(self._arena).st_blocks * 512 - self._flush_bytes()

    def reserve(self, operand_bytes: int) -> None:
        size = operand_bytes + self._flush_bytes()
        if size > os.fstat(self._arena).st_size:
            os.ftruncate(self._arena, size)

    def _flush_bytes(self) -> int:
        return max((lane.flush_bytes for lane in self.limits), default=0)
