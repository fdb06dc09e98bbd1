"""Plain numba loops for the index ops on contiguous tensors. They check no index."""

from math import prod

import numba
import torch

COMPILES = True
VERSIONS = {"numba": numba.__version__}

PARALLEL_FROM = 1 << 15
"""Elements. PyTorch's own grain."""


def _loops(function):
    serial, parallel = numba.njit(function), numba.njit(parallel=True)(function)
    return lambda size: parallel if size >= PARALLEL_FROM and _threads > 1 else serial


_threads = numba.get_num_threads()


def set_num_threads(count):
    global _threads
    _threads = count
    numba.set_num_threads(count)


@_loops
def _select(table, index, out):
    outer, count, inner = out.shape
    if inner == 1:
        for block in numba.prange(outer):
            for at in range(count):
                out[block, at, 0] = table[block, index[at], 0]
        return
    for block in range(outer):
        for at in numba.prange(count):
            row, into = table[block, index[at]], out[block, at]
            for column in range(inner):
                into[column] = row[column]


@_loops
def _copy(table, index, source):
    outer, count, inner = source.shape
    if outer > 1:
        for block in numba.prange(outer):
            for at in range(count):
                for column in range(inner):
                    table[block, index[at], column] = source[block, at, column]
        return
    for at in numba.prange(count):
        into, row = table[0, index[at]], source[0, at]
        for column in range(inner):
            into[column] = row[column]


@_loops
def _add(table, index, source):
    outer, count, inner = source.shape
    for block in numba.prange(outer):  # indices may repeat, so one block is one thread's
        for at in range(count):
            into, row = table[block, index[at]], source[block, at]
            for column in range(inner):
                into[column] += row[column]


@_loops
def _gather(table, index, out):
    outer, count, inner = out.shape
    for block in numba.prange(outer):
        for at in range(count):
            for column in range(inner):
                out[block, at, column] = table[block, index[block, at, column], column]


def _array(tensor, dim=None):
    """Seen as (outer, `dim`, inner), or flat. A numba user has arrays already, so it is kept."""
    if (key := f"_array_{dim}") not in vars(tensor):
        if not tensor.is_contiguous() or tensor.dtype in (torch.half, torch.bfloat16):
            raise NotImplementedError("only contiguous tensors of 32 bits or more")
        if not tensor.numel() or not tensor.ndim:
            raise NotImplementedError("only tensors with axes and elements")
        shape = (-1,) if dim is None else (prod(tensor.shape[:dim]), tensor.shape[dim], -1)
        vars(tensor)[key] = tensor.numpy().reshape(shape)
    return vars(tensor)[key]


def index_select(input, dim, index, *, out):
    into = _array(out, dim)
    _select(into.size)(_array(input, dim), _array(index), into)


def gather(input, dim, index, *, out):
    table, into = _array(input, dim), _array(out, dim)
    if table.shape[::2] != into.shape[::2]:
        raise NotImplementedError("only an index as large as the input on its other axes")
    _gather(into.size)(table, _array(index, dim), into)


def index_copy_(input, dim, index, source):
    rows = _array(source, dim)
    _copy(rows.size)(_array(input, dim), _array(index), rows)


def index_add_(input, dim, index, source):
    rows = _array(source, dim)
    _add(rows.size * (len(rows) > 1))(_array(input, dim), _array(index), rows)
