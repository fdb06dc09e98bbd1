"""Passes with expressions, as fusion makes them: some written out, and any number drawn."""

import random
from math import prod

import torch

from runners.kernels.tensors import layout_of, torch_dtype
from runners.ops.expression import held
from runners.ops.formula import Formula
from runners.ops.layout import DTYPES, Layout
from runners.ops.program import Access, Lookup, Program, Window
from runners.ops.rules import strides_over


class Fused(Formula):
    """One pass over `shape`, with the tensors that it takes."""

    def __init__(self, *shape):
        super().__init__()
        self.shape, self.tensors = shape, []

    def whole(self, tensor):
        self.tensors.append(tensor)
        return Access(len(self.tensors) - 1, strides_over(layout_of(tensor), len(self.shape)))

    def at(self, table, index, axis=0):
        """`table`, with its position along an axis given by `index`."""
        access, lookup = self.whole(table), self.whole(index)
        digits = ((table.shape[axis], table.stride(axis)),)
        strides = tuple(s * (at != axis) for at, s in enumerate(access.strides))
        return Access(access.slot, strides, (Lookup(lookup.slot, lookup.strides, digits),))

    def read(self, source):
        access = source if isinstance(source, Access) else self.whole(source)
        return self.load(access, layout_of(self.tensors[access.slot]).dtype)

    def window(self, axis, start, stop):
        return Window(tuple(int(at == axis) for at in range(len(self.shape))), start, stop)

    def part(self, access, axis, start, stop, source=0):
        """From `start` up to `stop` on an axis, what `access` has from `source` on."""

        def moved(part):
            return part._replace(offset=part.offset + (source - start) * part.strides[axis])

        lookups, windows = tuple(map(moved, access.lookups)), (self.window(axis, start, stop),)
        return self.read(moved(access)._replace(lookups=lookups, windows=windows))

    def flipped(self, access, axis):
        def turned(part):
            strides = tuple(-s if at == axis else s for at, s in enumerate(part.strides))
            offset = part.offset + (self.shape[axis] - 1) * part.strides[axis]
            return part._replace(strides=strides, offset=offset)

        return turned(access)._replace(lookups=tuple(map(turned, access.lookups)))

    def mean(self, value):
        return self.apply(
            "div", self.apply("sum", value), self.cast(self.count(), held(self.dtype(value)))
        )

    def into(self, out, value, combine="set", over=(), segments=None):
        target = out if isinstance(out, Access) else self.whole(out)
        layouts = tuple(map(layout_of, self.tensors))
        reduced = tuple(int(axis in over) for axis in range(len(self.shape))) if over else ()
        step = self.finish(value, self.shape, target, layouts[target.slot].dtype, combine, reduced)
        step = step._replace(segments=segments).simplified()
        return Program(layouts, (), (step,), target.slot), self.tensors


def rms_norm(x, weight, out):
    f, dtype = Fused(*x.shape), layout_of(x).dtype
    value = f.read(x)
    mean = f.apply("add", f.mean(f.apply("mul", value, value)), f.number(1e-6, held(dtype)))
    value = f.cast(f.apply("mul", value, f.apply("rsqrt", mean)), dtype)
    return f.into(out, f.apply("mul", f.read(weight), value), over=[x.ndim - 1])


def layer_norm(x, weight, bias, out):
    f = Fused(*x.shape)
    value = f.apply("sub", value := f.read(x), f.mean(value))
    variance = f.apply("add", f.mean(f.apply("mul", value, value)), f.number(1e-5, f.dtype(value)))
    value = f.apply("mul", f.apply("mul", value, f.apply("rsqrt", variance)), f.read(weight))
    return f.into(out, f.apply("add", value, f.read(bias)), over=[x.ndim - 1])


def softmax(x, dim, out):
    f = Fused(*x.shape)
    value = f.apply("exp", f.apply("sub", value := f.read(x), f.apply("amax", value)))
    return f.into(out, f.apply("div", value, f.apply("sum", value)), over=[dim])


def variance(x, dims, out):
    f = Fused(*x.shape)
    value = f.apply("sub", value := f.read(x), f.mean(value))
    return f.into(out, f.mean(f.apply("mul", value, value)), over=dims)


def gated(a, b, out):
    f = Fused(*a.shape)
    gate = f.cast(f.apply("silu", f.read(a)), layout_of(a).dtype)
    return f.into(out, f.apply("mul", gate, f.read(b)))


def rope(x, cos, sin, out):
    f, dtype, last, half = Fused(*x.shape), layout_of(x).dtype, x.ndim - 1, x.shape[-1] // 2
    whole = f.whole(x)
    low, high = f.part(whole, last, half, 2 * half), f.part(whole, last, 0, half, source=half)
    rotated = f.apply("where", f.inside(f.window(last, 0, half)), f.apply("neg", high), low)
    terms = (f.apply("mul", v, f.read(t)) for v, t in ((f.read(whole), cos), (rotated, sin)))
    return f.into(out, f.apply("add", *(f.cast(term, dtype) for term in terms)))


def cat(parts, dim, out):
    f, start, value = Fused(*out.shape), 0, None
    for tensor in parts:
        stop = start + tensor.shape[dim]
        own, inside = f.part(f.whole(tensor), dim, start, stop), f.window(dim, start, stop)
        value, start = (
            own if value is None else f.apply("where", f.inside(inside), own, value),
            stop,
        )
    return f.into(out, value)


def flip(x, dim, out):
    f = Fused(*x.shape)
    return f.into(out, f.read(f.flipped(f.whole(x), dim)))


def messages(x, source, weight, target, out, combine="add"):
    """out[target] is combined with relu(x[source] * weight), and the indices are columns."""
    f = Fused(len(source), x.shape[1])
    value = f.apply("mul", f.read(f.at(x, source)), f.read(weight))
    value = f.apply("maximum", value, f.number(0, f.dtype(value)))
    return f.into(f.at(out, target), value, combine)


def drawn(seed, points=3000):
    """A random pass of about that many points. Its arithmetic is exact in any order."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    extents, shape = [2, 3, 7, 8, 16, 49, 64, 200, 1024, 2500, 40_000], [0]
    while not points / 8 < prod(shape) <= points:
        shape = rng.choices(extents, k=rng.randint(1, 4))
    f, axes = Fused(*shape), range(len(shape))
    dtype = rng.choice(["f32", "f32", "f64", "i32", "i64", "c64"])
    over = rng.sample(axes, rng.randint(1, len(shape))) if rng.random() < 0.55 else []

    def tensor(shape, dtype):
        order = rng.sample(axes, len(shape)) if rng.random() < 0.3 else None
        strides = Layout.dense(shape, dtype, order).strides
        return torch.empty_strided(shape, strides, dtype=torch_dtype(dtype)).copy_(
            torch.randint(-1, 2, shape) if DTYPES[dtype].size > 1 else torch.randint(2, shape)
        )

    def indexed(table, axis):
        along = [n if at == axis or rng.random() < 0.2 else 1 for at, n in enumerate(shape)]
        index = torch.randint(
            table.shape[axis], along, dtype=rng.choice([torch.int32, torch.int64])
        )
        return f.at(table, index, axis)

    def leaf():
        stored = rng.choice([dtype, dtype, "f16", "i32", "u8", "bool"])
        source = tensor([n if rng.random() < 0.85 else 1 for n in shape], stored)
        access = indexed(source, rng.choice(axes)) if rng.random() < 0.2 else f.whole(source)
        access = f.flipped(access, rng.choice(axes)) if rng.random() < 0.3 else access
        if rng.random() < 0.7:
            return f.cast(f.read(access), dtype)
        axis = rng.choice(axes)
        start, stop = sorted(
            rng.sample(range(0, shape[axis] + 1, rng.choice([1, shape[axis] // 2])), 2)
        )
        value = f.part(access, axis, start, stop, rng.choice([0, shape[axis] - stop + start]))
        inside = f.inside(f.window(axis, start, stop))
        return f.apply("where", inside, f.cast(value, dtype), f.number(rng.randint(-1, 1), dtype))

    def tree(leaves):
        if leaves == 1:
            return f.apply("neg", leaf()) if rng.random() < 0.2 else leaf()
        a, b = tree(leaves // 2), tree(leaves - leaves // 2)
        op = rng.choice(["add", "sub", "mul", "ne", *["maximum", "lt"] * (dtype != "c64")])
        return f.cast(f.apply(op, a, b), dtype)

    def reduced(value):
        op = rng.choice(["sum", "sum", *["amax", "amin"] * (dtype != "c64")])
        return f.apply(op, value)

    value, stored = tree(rng.randint(1, 5)), rng.choice([dtype, dtype, "f64", "i64", "bool"])
    if not over:
        combine = rng.choice(["set", "set", "add", *["max"] * (dtype != "c64")])
        if combine == "set":
            return f.into(tensor(shape, stored), value)
        out = tensor(shape, "f16" if dtype == "f32" and rng.random() < 0.5 else dtype)
        return f.into(indexed(out, rng.choice(axes)), value, combine)
    for _ in range(rng.choice([0, 0, 1, 2])):
        value = f.apply("add", f.cast(f.apply("ne", value, reduced(value)), dtype), leaf())
    total = f.apply("add", reduced(value), f.cast(f.count(), dtype))
    if rng.random() < 0.4:
        return f.into(tensor(shape, stored), f.apply("sub", total, value), over=over)
    kept = [1 if axis in over else n for axis, n in enumerate(shape)]
    total = f.apply("sub", total, f.cast(f.read(tensor(kept, "i32")), dtype))
    return f.into(tensor(kept, stored), total, over=over)
