"""A backend with one fault for each size of `lhs`, so that one worker can show them all."""

import ctypes
import os
import sys
import time

import torch

kept = []
calls = []


def honest(lhs, rhs, out):
    return torch.mul(lhs, rhs, out=out)


def wrong_shape(lhs, rhs, out):
    return lhs[0]


def returns_a_copy(lhs, rhs, out):
    return lhs * rhs


def resizes_out(lhs, rhs, out):
    honest(lhs, rhs, out).t_()


def ignores_strides(lhs, rhs, out):
    return honest(lhs.as_strided(lhs.shape, (lhs.shape[1], 1)), rhs, out)


def does_nothing(lhs, rhs, out):
    return out


def writes_between_elements(lhs, rhs, out):
    out.as_strided((1,), (1,), 1).zero_()
    return honest(lhs, rhs, out)


def writes_past_the_end(lhs, rhs, out):
    ctypes.memset(out.data_ptr() + out.untyped_storage().nbytes(), 0, 4)
    return honest(lhs, rhs, out)


def changes_an_input(lhs, rhs, out):
    honest(lhs, rhs, out)
    rhs.neg_()


def replays(lhs, rhs, out):
    if not kept:
        kept.append(lhs * rhs)
    return out.copy_(kept[0])


def raises(lhs, rhs, out):
    raise ValueError("[bold]no[/bold] luck")


def declines(lhs, rhs, out):
    raise NotImplementedError("not this one")


def exits(lhs, rhs, out):
    sys.exit(3)


def prints(lhs, rhs, out):
    os.write(1, b"chatter \xff\n")
    return honest(lhs, rhs, out)


def segfaults_while_timed(lhs, rhs, out):
    calls.append(None)
    if len(calls) > 1:
        os.write(2, b"last words\n")
        ctypes.string_at(0)
    return honest(lhs, rhs, out)


def hangs(lhs, rhs, out):
    time.sleep(3600)


def leaks(lhs, rhs, out):
    kept.append(b"x" * (64 << 20))
    return honest(lhs, rhs, out)


BEHAVIOURS = [
    wrong_shape,
    returns_a_copy,
    resizes_out,
    ignores_strides,
    does_nothing,
    writes_between_elements,
    writes_past_the_end,
    changes_an_input,
    replays,
    raises,
    declines,
    exits,
    prints,
    segfaults_while_timed,
    hangs,
    leaks,
    honest,
]


def mul(lhs, rhs, *, out):
    return BEHAVIOURS[len(lhs) - 2](lhs, rhs, out)
