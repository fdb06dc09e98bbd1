"""Runs Triton kernels on the CPU, with the checks that Triton's own interpreter lacks.

The process must have been started with TRITON_INTERPRET=1.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from random import Random
from typing import Any
from unittest.mock import patch

from runners.worker.interpreter.findings import InterpreterLimit, KernelFault

__all__ = ["InterpreterLimit", "KernelFault", "check_guarded", "guarded"]

UNRESTORED = (
    "the autotuner's trial launches change the result; name what the kernel updates in"
    " `restore_value`, or in `reset_to_zero` if it starts from zeros"
)


@dataclass
class Tuning:
    """Makes each autotuned kernel run one given config, since timing them here means nothing."""

    choice: int
    first_call: bool = False
    """Whether the autotuner makes a trial launch, with its hooks, as it does for a new key."""
    rehearsed: bool = False
    most: int = 1
    """The most configs that any kernel has offered."""
    used: dict[str, str] = field(default_factory=dict)
    caches: dict[Any, dict[Any, Any]] = field(default_factory=dict)

    def run(self, launch: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        configs = tuner.prune_configs(kwargs)
        position = self.choice % len(configs)
        self.most = max(self.most, len(configs))
        name = tuner.base_fn.__name__
        self.used[name] = (
            f"{name}'s config {position + 1} of {len(configs)}, {configs[position].kwargs}"
        )
        if not self.first_call:
            with patch.object(tuner, "configs", [configs[position]]):
                return launch(tuner, *args, **kwargs)
        bench = tuner._bench

        def bench_chosen(*args: Any, config: Any, **kwargs: Any) -> Any:
            return bench(*args, config=config, **kwargs) if config == configs[position] else [inf]

        with (
            patch.object(type(tuner), "do_bench", self._rehearse),
            patch.multiple(tuner, _bench=bench_chosen, cache=self.caches.setdefault(tuner, {})),
        ):
            return launch(tuner, *args, **kwargs)

    def _rehearse(self, launch: Callable[[], None], **_: Any) -> list[float]:
        self.rehearsed = True
        launch()
        return [0.0]

    def blame(self, problem: str) -> str:
        return f"{problem} (with {'; '.join(self.used.values())})" if self.used else problem


@contextmanager
def guarded(seed: int, config: int = 0, first_call: bool = False) -> Iterator[Tuning]:
    """Launches inside run their programs in a shuffled order, and have every access checked.

    Autotuned kernels run their `config`-th config. `check_guarded` goes through them all.
    """
    from triton import knobs
    from triton.runtime import Autotuner
    from triton.runtime.interpreter import GridExecutor

    from runners.worker.interpreter.watch import run_watched

    if not knobs.runtime.interpret:
        raise RuntimeError("Triton is not interpreting; start the process with TRITON_INTERPRET=1")
    tuning, shuffler = Tuning(config, first_call), Random(seed)
    launch, tune = GridExecutor.__call__, Autotuner.run
    with (
        patch.object(
            GridExecutor, "__call__", lambda *a, **k: run_watched(launch, shuffler, *a, **k)
        ),
        patch.object(Autotuner, "run", lambda *a, **k: tuning.run(tune, *a, **k)),
    ):
        try:
            yield tuning
        except KernelFault as fault:
            raise KernelFault(tuning.blame(str(fault))) from None


def check_guarded(seed: int, attempt: Callable[[], str | None]) -> str | None:
    """Runs `attempt` once for each autotune config, and returns the first problem that it finds.

    `attempt` starts from its own copy of the arguments, calls the kernel, and says what is wrong
    with the result. Configs are not compared with each other: they may rightly differ in rounding,
    in scratch buffers, and in which duplicate wins. The first attempt is a kernel's first call,
    in which the autotuner launches it more than once.
    """
    config, configs = 0, 1
    while config < configs:
        with guarded(seed, config, first_call=config == 0) as tuning:
            problem = attempt()
        # Later calls get no `reset_to_zero`, so some attempt must go without the trial launch.
        if tuning.rehearsed and (problem is not None or tuning.most == 1):
            with guarded(seed, config):
                later = attempt()
            problem = later or (problem and f"{UNRESTORED}: {problem}")
        if problem is not None:
            return tuning.blame(problem)
        config, configs = config + 1, max(configs, tuning.most)
    return None
