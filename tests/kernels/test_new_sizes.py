"""One lowering serves many sizes, and gives just what lowering each of them would."""

import operator
import random
from math import gcd
from pathlib import Path

import pytest
import torch

from runners import _native, rust_ops
from runners.kernels.dispatch import Kernels
from runners.kernels.triton.build import numbers_of, variant_of
from runners.kernels.triton.plan import schedule
from runners.ops import OPS, OperandError
from runners.ops.bags import MODES
from runners.ops.layout import DTYPES, Layout, Number
from runners.ops.symbols import Tape, evaluated
from runners.ops.verify import verify
from runners.ops.writes import REDUCTIONS

EDGES = [0, 1, 2, 3, -1, -7, 63, 64, 2**31, 2**62, 2**63 - 1, -(2**63)]
OPERATORS = [
    *(getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod")),
    *(getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    max,
    gcd,
    lambda a, b: a << b % 70,
    lambda a, b: (-a).bit_length(),
    lambda a, b: a or b,
    lambda a, b: len({a, b}),
    lambda a, b: a < 2.5,
]


def record(compute, inputs):
    """A function that gives `compute` of other inputs, or None where the tape refuses them."""
    tape = Tape()
    outcome = compute([*map(tape.input, inputs)])
    replay = _native.Replay(tape.steps)

    def replayed(others):
        results = replay(others)
        return None if results is None else evaluated(outcome, lambda symbol: results[symbol.step])

    return replayed


def test_a_replay_computes_as_python_does_or_not_at_all():
    rng, served = random.Random(0), 0
    for _ in range(1500):
        steps = [
            (rng.choice(OPERATORS), rng.randrange(5 + n), rng.randrange(5 + n)) for n in range(4)
        ]
        constants = rng.choices([*EDGES, 2**70], k=2)

        def compute(inputs, steps=steps, constants=constants):
            values = [*inputs, *constants]
            for function, a, b in steps:
                values.append(function(values[a], values[b]))
            return values

        first, *others = (
            [rng.choice([rng.choice(EDGES), rng.randrange(2, 99), 50]) for _ in range(3)]
            for _ in range(12)
        )
        try:
            replayed = record(compute, first)
        except ZeroDivisionError:
            continue
        assert replayed(first) == compute(first)
        for inputs in others:
            if (found := replayed(inputs)) is not None:
                assert found == compute(inputs)
                served += 1
    assert served > 1000


def arguments_of(op, seed, sizes):
    """Layouts whose structure the seed decides, and whose extents are drawn from `sizes`."""
    rng = random.Random(seed)
    dtype, rank = rng.choice(list(DTYPES)), 2 if op.picks == "rows" else rng.randint(1, 3)
    *shape, count, odd = sizes[-rank - 2 :]
    dim = rng.randrange(rank)

    def layout(shape, dtype=dtype, may_expand=True):
        shape = [odd if rng.random() < 0.02 else n for n in shape]
        order = rng.sample(range(len(shape)), len(shape))
        dense = Layout.dense([n + rng.choice([0, 0, 0, odd]) for n in shape], dtype, order)
        strides = [s * rng.choice([1] * 9 + [2, int(not may_expand)]) for s in dense.strides]
        return Layout(tuple(shape), tuple(strides), dtype)

    picked = [*shape[:dim], count, *shape[dim + 1 :]]
    index = layout(picked if op.picks == "elements" else [count], "i64")
    named = {
        "lhs": layout([rng.choice([n, n, 1]) for n in shape]),
        "rhs": layout([rng.choice([n, n, 1]) for n in shape]),
        "input": layout(shape, may_expand=not op.in_place),
        "dim": dim,
        "index": index,
        "indices": [*[None] * dim, index],
        "source": layout(picked),
        "reduce": rng.choice(list(REDUCTIONS)),
        "accumulate": rng.random() < 0.7,
        "include_self": rng.random() < 0.5,
        "out": None,
    }
    if op.family == "elementwise":
        named["condition"] = layout(shape, "bool")
        if op.in_place:
            named["lhs"] = named["input"]
        if rng.random() < 0.3:
            named["rhs"] = Number("i64", (count,))
    if op.family == "reduction":
        named |= {"dim": rng.choice([None, dim, [0, -1][:rank]]), "keepdim": rng.random() < 0.5}
    if op.family == "bag":
        ragged, mode = rng.random() < 0.5, rng.choice(list(MODES))
        entries = [count] if ragged else [odd, count]
        named |= {"index": layout(entries, "i64"), "mode": mode}
        named["offsets"] = layout([odd], "i64") if ragged else None
        named["weights"] = layout(entries) if mode == "sum" else None
    if rng.random() < 0.5 and op.family in ("elementwise", "write"):
        named["out"] = layout(shape, may_expand=False)
    return [named[name] for name in op.parameters]


def with_numbers(arguments, change):
    if isinstance(arguments, Number):
        return arguments._replace(words=tuple(map(change, arguments.words)))
    if isinstance(arguments, Layout):
        shape = tuple(map(change, arguments.shape))
        return arguments._replace(shape=shape, strides=tuple(map(change, arguments.strides)))
    return [with_numbers(a, change) for a in arguments] if type(arguments) is list else arguments


def numbers_in(arguments):
    numbers = []
    with_numbers(arguments, numbers.append)
    return numbers


def launches_of(program):
    scratch, slots, plans = schedule(program)
    return scratch, [(variant_of(p, slots), p.programs, numbers_of(p)) for p in plans]


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_replayed_lowering_is_the_plain_one(name, on_gpu):
    op, rng, served = OPS[name], random.Random(name), 0
    pools = [[0, 1, 2, 3, 4], [2, 5, 8, 24, 31], [8, 64, 96, 200, 257]]
    pools += [[2, 7, 2**20, 2**31, 2**40]] * (not on_gpu)
    for seed in range(6 if on_gpu else 24):
        example, pool, recorded = arguments_of(op, seed, [2] * 5), pools[seed % len(pools)], []

        def compute(numbers, example=example):
            remaining = iter(numbers)
            program = op.lower(*with_numbers(example, lambda _: next(remaining)))
            return (program, launches_of(program)) if on_gpu else program

        for _ in range(10):
            numbers = numbers_in(arguments_of(op, seed, rng.choices(pool, k=5)))
            if max(numbers) >= 2**63:
                continue
            found = [each for replay in recorded if (each := replay(numbers)) is not None]
            try:
                expected = compute(numbers)
            except OperandError as error:
                assert found == []
                with pytest.raises(type(error)) as symbolic:
                    record(compute, numbers)
                assert str(symbolic.value) == str(error)
                continue
            served += bool(found)
            if not found:
                recorded.append(record(compute, numbers))
                found = [recorded[-1](numbers)]
            assert found == [expected] * len(found)
            verify(expected[0] if on_gpu else expected)
    assert served >= 5


def counting(name):
    programs = []
    kernels = Kernels(lambda program: programs.append(0) or _native.compile(program), "cpu")
    return kernels.function(OPS[name]), programs


def test_more_lengths_than_the_cache_holds_are_lowered_once():
    (mul, products), (select, selections) = counting("mul"), counting("index_select")
    x, index = torch.randn(1200, 3), torch.randint(1200, (1200,))
    for n in range(2, 1200):
        assert torch.equal(mul(x[:n], x[0]), x[:n] * x[0])
        assert torch.equal(select(x, 0, index[:n]), x[index[:n]])
    assert len(products) == len(selections) == 1


def test_a_full_cache_keeps_what_is_in_use():
    (select, programs), x, index = counting("index_select"), torch.ones(2), torch.tensor([0])
    others = [torch.ones([1] * rank) for rank in range(2, 36)]
    for other in others:
        for dim in range(-other.ndim, other.ndim):
            select(other, dim, index), select(x, 0, index)
    count = len(programs)
    assert count == 1 + sum(2 * other.ndim for other in others) > 1024
    select(others[0], 0, index)
    assert len(programs) == count + 1


def test_a_large_result_is_an_ordinary_tensor_in_huge_pages():
    found = rust_ops.mul(torch.ones(3, 1), torch.ones(2**20))
    middle, flags = found.data_ptr() + found.nbytes // 2, None
    with open("/proc/self/smaps") as maps:
        for first, *rest in map(str.split, maps):
            if "-" in first:
                start, end = (int(bound, 16) for bound in first.split("-"))
            elif first == "VmFlags:" and start <= middle < end:
                flags = rest
    assert ("hg" in flags) == Path("/sys/kernel/mm/transparent_hugepage").exists()
    assert found.resize_(4, 2**20)[:3].all()
