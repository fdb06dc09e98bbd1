"""Seeded random chains of ops and views, held against eager PyTorch."""

import random
from itertools import combinations

import pytest
import torch

from runners import rust_ops
from runners.kernels.regions.graph import trace
from runners.kernels.regions.slots import plan_slots
from runners.kernels.storage import storage_of, tensors_in
from runners.worker import regions
from runners.worker.backends import numpy_views
from runners.worker.traffic.flow import count
from runners.worker.traffic.recording import record

SHAPES = [(6, 4), (4, 3, 2), (6, 1), (2, 2, 6)]


def a_view(rng, x):
    dim, other = rng.randrange(x.ndim), rng.randrange(x.ndim)
    match rng.choice(["transpose", "slice", "reshape", "expand", "pairs"]):
        case "transpose":
            return x.transpose(dim, other)
        case "slice":
            cut = slice(rng.randrange(x.shape[dim]), None, rng.choice([1, 2]))
            return x[(slice(None),) * dim + (cut,)]
        case "reshape":
            rows = rng.choice([n for n in range(1, 7) if x.numel() % n == 0])
            return x.reshape(rows, -1)
        case "expand" if x.ndim < 4:
            return x.unsqueeze(dim).expand(*x.shape[:dim], 2, *x.shape[dim:])
    if x.shape[-1] % 2:
        return x
    pairs = torch.view_as_complex(x.clone(memory_format=torch.contiguous_format).view(-1, 2))
    return torch.view_as_real(pairs * pairs[:1]).view(x.shape)


def like(rng, values, shape):
    """A value of this shape: an existing one if there is any, else one cut from another."""
    fitting = [value for value in values if value.shape == shape]
    if fitting:
        return fitting[-1] if rng.random() < 0.7 else rng.choice(fitting)
    numel = torch.Size(shape).numel()
    flat = rng.choice(values[-2:]).flatten()
    return (flat[:numel] if len(flat) >= numel else flat[:1].expand(numel)).reshape(shape)


def a_read(rng, x, index):
    dim = rng.randrange(x.ndim)
    at = index(x.shape[dim], rng.randint(1, 5), distinct=False)
    match rng.choice(["index_select", "index", "gather", "take"]):
        case "index_select":
            return x.index_select(dim, at)
        case "index":
            return x[(slice(None),) * dim + (at,)]
        case "gather":
            return x.gather(dim, spread(at, x, dim))
    return x.take(at)


def spread(at, x, dim):
    along = [len(at) if axis == dim else 1 for axis in range(x.ndim)]
    return at.view(along).expand(*x.shape[:dim], len(at), *x.shape[dim + 1 :])


def a_write(rng, x, values, index, in_place):
    dim = rng.randrange(x.ndim)
    op = rng.choice(["index_copy", "index_add", "index_put", "scatter", "scatter_add", "amax"])
    at = index(x.shape[dim], rng.randint(1, x.shape[dim]), distinct="add" not in op)
    source = like(rng, values, spread(at, x, dim).shape)
    if in_place and storage_of(source) == storage_of(x):
        source = source.clone()
    if op == "index_put":
        x = x if in_place else x.clone()
        x[(slice(None),) * dim + (at,)] = source
        return x
    arguments = (dim, at if op.startswith("index") else spread(at, x, dim), source)
    if op == "amax":
        op, arguments = "scatter_reduce", (*arguments, op)
    return getattr(x, op + "_" * in_place)(*arguments)


def index_maker():
    """What gives one tensor for each request, however often it is asked."""
    indices = {}

    def index(high, length, distinct):
        rng = random.Random(high + length)
        values = rng.sample(range(high), length) if distinct else rng.choices(range(high), k=length)
        return indices.setdefault((high, length, distinct), torch.tensor(values))

    return index


def random_function(seed, mutates=True):
    """Every choice comes from the seed and from shapes, so each call builds the same graph."""
    index = index_maker()

    def function(*args):
        rng, values = random.Random(seed), list(args)
        for _ in range(rng.randint(2, 8)):
            x = values[-1] if rng.random() < 0.6 else rng.choice(values)
            own = storage_of(x) not in map(storage_of, args)
            in_place = (mutates or own) and 0 not in x.stride() and rng.random() < 0.5
            match rng.choice(["view", "read", "mul", "mul", "write", "write", "zeros"]):
                case "view":
                    values.append(a_view(rng, x))
                case "read":
                    values.append(a_read(rng, x, index))
                case "mul":
                    shape = [rng.choice([n, n, 1]) for n in x.shape]
                    y = like(rng, values[:-1], torch.Size(shape)) if rng.random() < 0.8 else 2
                    apart = isinstance(y, int) or storage_of(y) != storage_of(x)
                    values.append(x.mul_(y) if in_place and apart else x * y)
                case "write":
                    values.append(a_write(rng, x, values, index, in_place))
                case "zeros":
                    values.append(a_write(rng, x.new_zeros(x.shape), values, index, in_place))
        return {"last": values[-1], "more": [rng.choice(values)][: rng.randrange(2)]}

    function(*arguments(seed))  # Makes the index tensors, which the function then captures.
    return function


def arguments(seed, whole=True):
    """Small whole numbers keep every result exact, whatever the order of the arithmetic."""
    generator = torch.Generator().manual_seed(seed)
    values = [torch.randn(shape, generator=generator) for shape in SHAPES]
    return [(value * 2).round().double() if whole else value for value in values]


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_give_eagers_results(seed):
    function, expected_args = random_function(seed), arguments(seed)
    expected = function(*expected_args)
    for backend in (rust_ops, numpy_views):
        bound = regions.bind(function, arguments(seed + 1), backend)
        bound(*arguments(seed + 1))
        args = arguments(seed)
        torch.testing.assert_close((bound(*args), args), (expected, expected_args), rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(200, 240))
def test_the_verdict_allows_rounding_and_nothing_more(verify, seed):
    function = random_function(seed)
    before, after = arguments(seed, whole=False), arguments(seed, whole=False)
    outputs = regions.bind(function, after, rust_ops)(*after)
    assert verify(function, before, after, outputs) is None
    outputs["last"][(0,) * outputs["last"].ndim] += 0.05
    assert verify(function, before, after, outputs)


@pytest.mark.parametrize("seed", range(300, 380))
def test_no_two_live_values_share_a_slot(seed):
    graph = trace(random_function(seed), arguments(seed))
    plan = plan_slots(graph, graph.steps)
    uses = {storage_of(value): [-1, len(graph.steps)] for value in tensors_in(graph.result)}
    for at, step in enumerate(graph.steps):
        for value in step.tensors:
            uses.setdefault(storage_of(value), []).append(at)
            slot = plan.places[storage_of(value)].slot
            assert slot is None or plan.sizes[slot] >= value.untyped_storage().nbytes()
    for a, b in combinations(uses, 2):
        if plan.places[a].slot == plan.places[b].slot is not None:
            assert max(uses[a]) < min(uses[b]) or max(uses[b]) < min(uses[a])
    assert plan.temp_bytes <= plan.temp_bytes_no_reuse


@pytest.mark.parametrize("seed", range(400, 460))
def test_the_bytes_read_are_those_that_the_result_depends_on(seed):
    inner = random_function(seed, mutates=False)

    def function(*args):
        return inner(*args)["last"].clone()

    args, needed = arguments(seed), 0
    for flat in (tensor.view(-1) for tensor in args):
        for at, value in enumerate(flat.tolist()):
            flat[at] = torch.nan
            needed += bool(function(*args).isnan().any())
            flat[at] = value
    recording = record(function, args)
    moves = [move for step in recording.steps for move in step.moves]
    traffic = count(moves, recording.outputs, set(map(storage_of, args)))
    assert traffic == (8 * needed, function(*args).nbytes, 0)
