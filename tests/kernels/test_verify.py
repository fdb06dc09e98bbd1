"""`bind` refuses a program that would stray from its slots."""

import random
from itertools import product

import pytest

from runners import rust_ops
from runners.ops.layout import Layout
from runners.ops.program import Access, Extra, Lookup, Pass, Program
from runners.ops.verify import verify

TABLE, INDEX = Layout((5, 3), (4, 1), "f32"), Layout.dense((7,), "i64")
LOOKUP = Lookup(1, (1, 0), ((5, 4),))
TARGET, SOURCE = Access(0, (0, 1), (LOOKUP,)), Access(2, (3, 1))
STEP = Pass((7, 3), TARGET, (SOURCE,), "add")
SOUND = Program((TABLE, INDEX, Layout.dense((7, 3), "f32")), (), (STEP,), 0)


def with_step(**changes):
    return SOUND._replace(passes=(STEP._replace(**changes),))


def with_lookup(**changes):
    return with_step(target=TARGET._replace(lookups=(LOOKUP._replace(**changes),)))


def with_source(**changes):
    return with_step(factors=(SOURCE._replace(**changes),))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (with_step(shape=(8, 3)), "outside slot 2"),
        (with_step(shape=(0, 3)), "is empty"),
        (with_step(target=TARGET._replace(offset=1)), "outside slot 0"),
        (with_step(combine="xor"), "'xor' is not one of"),
        (with_step(combine="max", factors=(SOURCE, SOURCE)), "cannot take 2"),
        (with_step(combine="divide"), "dtype f32, not i64"),
        (with_step(factors=()), "cannot take 0"),
        (with_source(offset=-1), "outside slot 2"),
        (with_source(strides=(3,)), "do not go with"),
        (with_source(slot=-1), "no slot -1"),
        (with_source(slot=1, strides=(1, 0)), "dtype i64, not f32"),
        (with_source(slot=0, strides=(0, 1)), "may have written"),
        (with_lookup(digits=((6, 4),)), "outside slot 0"),
        (with_lookup(digits=((2, 0),)), "share one address"),
        (with_lookup(digits=()), "nothing to choose"),
        (with_lookup(offset=1), "outside slot 1"),
        (with_lookup(slot=2), "dtype f32, not i32 or i64"),
        (SOUND._replace(result=2), "writes slot 0"),
        (SOUND._replace(result=3), "no argument"),
        (SOUND._replace(extras=(Extra(TABLE, 1.0),)), "a constant has no axes"),
    ],
)
def test_faults_are_named(program, message):
    rust_ops.KERNELS.bind(SOUND)
    with pytest.raises(ValueError, match=message):
        rust_ops.KERNELS.bind(program)


def test_no_access_that_leaves_its_layout_is_accepted():
    rng, accepted = random.Random(0), 0

    def draw():
        return [tuple(rng.choices(values, k=2)) for values in ([1, 2, 3, 4], [0, 1, 2, 3, 4, 8])]

    def elements(shape, strides, offset=0):
        return {offset + i * strides[0] + j * strides[1] for i, j in product(*map(range, shape))}

    for _ in range(3000):
        slot, (shape, strides), offset = Layout(*draw(), "f32"), draw(), rng.randrange(4)
        out = Layout.dense(shape, "f32")
        step = Pass(shape, Access(1, out.strides), (Access(0, strides, offset=offset),))
        try:
            verify(Program((slot, out), (), (step,), 1))
        except ValueError:
            continue
        accepted += 1
        assert elements(shape, strides, offset) <= elements(slot.shape, slot.strides)
    assert accepted > 200
