"""Seeded random functions of maths, reductions, copies, views and index ops."""

import random

import torch
import torch.nn.functional as F

from runners.kernels.storage import storage_of
from tests.regions.test_random_graphs import a_read, a_view, a_write, index_maker, like

SHAPES = [(6, 4), (4, 3, 2), (6, 1), (2, 2, 6)]
UNARY = [
    torch.neg, torch.abs, torch.relu, torch.tanh, torch.sigmoid, F.silu, F.gelu, F.leaky_relu,
    lambda x: (x * x + 1).rsqrt(), lambda x: x.clamp(-1, 1.5).exp(), lambda x: 1 - x,
    lambda x: x.pow(2), lambda x: F.gelu(x, approximate="tanh"), lambda x: x.softmax(-1),
    lambda x: x.log_softmax(0), lambda x: F.layer_norm(x, x.shape[-1:], eps=0.1),
    lambda x: x.masked_fill(x > 0.5, -2.0), lambda x: (x * 2 + 0.25).to(torch.int32).to(x.dtype),
    lambda x: x * (x.pow(2).mean(-1, keepdim=True) + 0.1).rsqrt(), lambda x: x - x.amax(),
]  # fmt: skip
BINARY = [
    torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, lambda x, y: x / (y * y + 1),
    lambda x, y: torch.where(x < 0.25, x, y), lambda x, y: torch.add(x, y, alpha=2),
]  # fmt: skip


def a_move(rng, x, values):
    dim = rng.randrange(x.ndim)
    match rng.choice(["cat", "cat", "halves", "flip", "roll", "pad", "stack", "repeat"]):
        case "cat":
            shapes = [(*x.shape[:dim], rng.randint(1, 3), *x.shape[dim + 1 :]) for _ in range(5)]
            others = [like(rng, values, torch.Size(s)) for s in shapes[: rng.choice([1, 1, 2, 5])]]
            return torch.cat([*others[:1], x, *others[1:]], dim)
        case "halves":
            first, second = x.tensor_split(2, dim)
            return torch.cat([-second, first], dim)
        case "flip":
            return x.flip(rng.sample(range(x.ndim), rng.randint(1, x.ndim)))
        case "roll":
            dims = rng.sample(range(x.ndim), rng.randint(1, min(x.ndim, 2)))
            return x.roll([rng.randint(-3, 3) for _ in dims], dims)
        case "pad":
            return F.pad(x, [rng.randint(0, 2) for _ in range(min(x.ndim, 2) * 2)], value=1.5)
        case "stack" if x.ndim < 4:
            return torch.stack([x, like(rng, values, x.shape)], dim)
    return x.repeat([1 + (axis == dim) for axis in range(x.ndim)])


def a_reduction(rng, x):
    dims = rng.sample(range(x.ndim), rng.randint(1, x.ndim))
    reduce = rng.choice([torch.sum, torch.mean, torch.amax, torch.amin])
    if rng.random() < 0.5:
        return x - reduce(x, dims, keepdim=True) * 0.5
    return reduce(x, dims, keepdim=len(dims) == x.ndim or rng.random() < 0.5)


def random_function(seed, mutates=True):
    """Every choice comes from the seed and from shapes, so each call builds the same graph."""
    index = index_maker()

    def function(*args):
        rng, values = random.Random(seed), list(args)

        def on_device(*given, **named):
            return index(*given, **named).to(args[0].device)

        for _ in range(rng.randint(3, 10)):
            x = values[-1] if rng.random() < 0.7 else rng.choice(values)
            own = storage_of(x) not in map(storage_of, args)
            in_place = mutates and 0 not in x.stride() and rng.random() < (0.3 if own else 0.5)
            kinds = [
                "view",
                "unary",
                "unary",
                "binary",
                "binary",
                "move",
                "reduce",
                "read",
                "write",
            ]
            match rng.choice(kinds):
                case "view":
                    values.append(a_view(rng, x))
                case "unary":
                    values.append(x.relu_() if in_place else rng.choice(UNARY)(x))
                case "binary":
                    y = like(rng, values, torch.Size(rng.choice([n, n, 1]) for n in x.shape))
                    apart = storage_of(y) != storage_of(x)
                    values.append(x.sub_(y) if in_place and apart else rng.choice(BINARY)(x, y))
                case "move":
                    values.append(a_move(rng, x, values) if x.numel() < 200 else x)
                case "reduce":
                    values.append(a_reduction(rng, x))
                case "read":
                    values.append(a_read(rng, x, on_device))
                case "write":
                    values.append(a_write(rng, x, values, on_device, in_place))
        return [values[-1], rng.choice(values)][: rng.choice([1, 1, 2])]

    function(*arguments(seed))  # Makes the index tensors, which the function then captures.
    return function


def arguments(seed, device="cpu"):
    """In f64, so that a value at a threshold or a long chain differs from eager's by little."""
    generator = torch.Generator().manual_seed(seed)
    values = [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in SHAPES]
    if seed % 5 == 0:
        values[0].view(-1)[seed % 24] = torch.nan
    return [value.to(device) for value in values]
