"""Time our kernels against PyTorch as a program calls them: python scripts/in_a_program.py

The harness times each backend alone, into a ready output, on one repeated layout. These are plain
loops in one process with default settings, in which the two libraries take turns.

  between   each case of a suite, with a small threaded PyTorch op after each call
  lengths   small calls, each with a length that no earlier call had
  allocate  calls that return a new tensor of 32 MB or more
"""

import argparse
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from statistics import geometric_mean, median
from time import perf_counter
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from orchestrator.config import Overrides, load_suite
from runners import rust_ops
from runners.kernels.tensors import torch_dtype
from runners.ops import OPS
from runners.worker.arena import arguments_with, operands
from runners.worker.backends import torch_eager
from runners.worker.backends.spelling import Spelled
from runners.worker.case import Case
from runners.worker.checking.patterns import index_storages

TURN_SECONDS = 0.003
"""Short, so that the turns of a round find the machine in the same state."""
BETWEEN_ROUNDS, LENGTH_ROUNDS, ALLOCATE_ROUNDS = 31, 9, 5
SMALL_OP_ELEMENTS = 1 << 17
"""Four times the size from which PyTorch uses its threads."""
LENGTHS_PER_TURN = 400
MARGIN = 0.05

Turn = Callable[[], float]
"""Runs a loop, and returns the seconds of one of its steps."""


class Row(NamedTuple):
    name: str
    theirs: float
    ours: float
    gain: float
    noise: float | None
    """PyTorch's gain over itself, measured in the same way."""


def compared(name: str, rounds: int, theirs: Turn, ours: Turn, again: Turn | None = None) -> Row:
    """The median steps, and the median of the rounds' ratios. A first round only warms up."""
    turns, rng = [theirs, ours, *filter(None, [again])], random.Random(0)
    times: list[list[float]] = [[] for _ in turns]
    for _ in range(1 + rounds):
        for at in rng.sample(range(len(turns)), len(turns)):
            times[at].append(turns[at]())
    first, *others = (np.array(each[1:]) for each in times)
    gains = [median(first / other) for other in others]
    return Row(name, median(first), median(others[0]), gains[0], gains[1] if again else None)


def repeated(
    op: str, arguments: Sequence[Any], named: dict[str, Any], after: Callable[[], object]
) -> list[Turn]:
    """PyTorch's turn, and ours."""

    def turn(call: Callable[[], object]) -> float:
        call(), after()  # the cache holds what the other library left there
        steps, start = 0, perf_counter()
        while (elapsed := perf_counter() - start) < TURN_SECONDS:
            call()
            after()
            steps += 1
        return elapsed / steps

    def spelled(function: Any) -> Callable[[], object]:
        spell = function.spell if isinstance(function, Spelled) else partial(partial, function)
        return spell(*arguments, **named)

    return [partial(turn, spelled(getattr(library, op))) for library in (torch_eager, rust_ops)]


def tensors_of(case: Case) -> dict[str, torch.Tensor]:
    indices, tensors = index_storages(case, np.random.default_rng(0), 0), {}
    for name, operand in operands(case):
        layout = operand.layout
        if name in indices:
            storage = torch.from_numpy(indices[name]).clone()
        else:
            storage = torch.rand(operand.elements).to(torch_dtype(layout.dtype))
        tensors[name] = storage.as_strided(layout.shape, layout.strides, operand.offset)
    return tensors


def between(options: argparse.Namespace) -> Iterator[Row]:
    """A step is one call and PyTorch's small op, so whatever we cost that op counts too."""
    small, ones = torch.zeros(SMALL_OP_ELEMENTS), torch.ones(SMALL_OP_ELEMENTS)
    overrides = Overrides(keyword=options.keyword, dtypes=options.dtypes)
    for case in load_suite(options.suite, overrides).cases:
        if case.op in OPS:
            arguments = OPS[case.op].split(arguments_with(case, tensors_of(case).__getitem__))
            theirs, ours = repeated(case.op, *arguments, partial(small.add_, ones))
            yield compared(f"{case.name} {case.dtype}", BETWEEN_ROUNDS, theirs, ours, theirs)


def with_new_lengths(
    function: Callable[..., object], device: str, arguments_for: Callable[[int], Sequence[Any]]
) -> Turn:
    """Every function gets the same lengths in the same order, and none twice."""
    lengths = list(range(2, 2 + (1 + LENGTH_ROUNDS) * LENGTHS_PER_TURN))
    random.Random(0).shuffle(lengths)
    wait: Callable[[], None] = torch.cuda.synchronize if device == "cuda" else lambda: None

    def turn() -> float:
        calls = [arguments_for(lengths.pop()) for _ in range(LENGTHS_PER_TURN)]
        wait()
        start = perf_counter()
        for arguments in calls:
            function(*arguments)
        wait()
        return (perf_counter() - start) / len(calls)

    return turn


def lengths_on(device: str, ours: ModuleType) -> Iterator[Row]:
    most = 2 + (1 + LENGTH_ROUNDS) * LENGTHS_PER_TURN
    x, y = torch.rand(2, most, device=device)
    rows, index = torch.rand(most, 16, device=device), torch.randint(most, (most,), device=device)
    cases: list[tuple[str, str, Callable[[int], Sequence[Any]]]] = [
        ("mul", "(n,) by (n,)", lambda n: (x[:n], y[:n])),
        ("mul", "(n,16) by (n,1)", lambda n: (rows[:n], y[:n, None])),
        ("index_select", "n elements", lambda n: (x, 0, index[:n])),
        ("index_select", "n rows of 16", lambda n: (rows, 0, index[:n])),
    ]
    for op, shapes, arguments_for in cases:
        functions = (getattr(library, op) for library in (torch_eager, ours))
        turns = (with_new_lengths(function, device, arguments_for) for function in functions)
        yield compared(f"{op} {shapes}, {device}", LENGTH_ROUNDS, *turns)


def lengths(_: argparse.Namespace) -> Iterator[Row]:
    yield from lengths_on("cpu", rust_ops)
    if torch.cuda.is_available():
        yield from lengths_on("cuda", import_module("runners.triton_ops"))


def allocate(_: argparse.Namespace) -> Iterator[Row]:
    for megabytes in (32, 64, 256):
        x, y = torch.rand(2, megabytes << 8, 1024)
        index = torch.randperm(len(x))
        for op, arguments in (
            ("mul", (x, y)),
            ("index_select", (x, 0, index)),
            ("index_add", (x, 0, index[:1024], y[:1024])),
        ):
            turns = repeated(op, arguments, {}, lambda: None)
            yield compared(f"{op}, {megabytes} MB", ALLOCATE_ROUNDS, *turns)


PARTS = {part.__name__: part for part in (between, lengths, allocate)}


def summarise(who: str, gains: dict[str, float]) -> None:
    if gains:
        worst = min(gains, key=gains.__getitem__)
        behind = sum(1 / gain > 1 + MARGIN for gain in gains.values())
        print(
            f"{who}: geometric mean {geometric_mean(gains.values()):.2f}x; {behind} of {len(gains)}"
            f" over {MARGIN:.0%} slower; worst {gains[worst]:.2f}x, {worst}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=PARTS, action="append", help="run only this part")
    parser.add_argument("--suite", default="quick", help="the config that `between` runs")
    parser.add_argument("-k", dest="keyword", help="only its cases that match")
    parser.add_argument("--dtypes", help="its dtypes, as in `orchestrate`")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name in options.only or PARTS:
        print(f"\n{'PyTorch us':>11} {'ours us':>11} {'gain':>7}  {name}")
        rows = []
        for row in PARTS[name](options):
            rows.append(row)
            times = f"{row.theirs * 1e6:11.2f} {row.ours * 1e6:11.2f}"
            print(f"{times} {row.gain:6.2f}x  {row.name}", flush=True)
        summarise("ours", {row.name: row.gain for row in rows})
        summarise("PyTorch against itself", {r.name: r.noise for r in rows if r.noise is not None})


if __name__ == "__main__":
    main()
