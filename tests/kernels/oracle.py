"""Runs programs as their definition reads, on whole tensors, to hold planners and engines to."""

import struct

import torch

from runners.kernels.dispatch import Kernels
from runners.kernels.tensors import layout_of, torch_dtype
from runners.ops.expression import REDUCTIONS, Node, held
from runners.ops.symbols import evaluated

JOINS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
SPECIAL = {
    "conj": torch.conj_physical,
    "silu": lambda x: x * torch.sigmoid(x),
    "gelu": lambda x: x / 2 * torch.erfc(-x * 0.5**0.5),
}


def compile_program(program):
    program = evaluated(program)

    def run(tensors):
        memories = [_memory(t, layout) for t, layout in zip(tensors, program.slots, strict=True)]
        for step in program.passes:
            _run(step, memories)

    return run


KERNELS = Kernels(compile_program, "cpu")


def _memory(tensor, layout):
    flat = torch.empty(0, dtype=tensor.dtype)
    return flat.set_(tensor.untyped_storage(), tensor.storage_offset(), (layout.span,), (1,))


def _walk(shape, part):
    at = torch.full(shape, getattr(part, "offset", 0))
    for axis, (extent, stride) in enumerate(zip(shape, part.strides, strict=True)):
        at += (torch.arange(extent) * stride).view(-1, *[1] * (len(shape) - axis - 1))
    return at


def _inside(shape, window):
    return (window.start <= (at := _walk(shape, window))) & (at < window.stop)


def _addresses(shape, access, memories, live):
    for window in access.windows:
        live = live & _inside(shape, window)
    at = _walk(shape, access)
    for lookup in access.lookups:
        index = memories[lookup.slot][_walk(shape, lookup) * live].long() * live
        high = torch.Size(n for n, _ in lookup.digits).numel()
        index = index + high * (lookup.wrap & (index < 0))
        if ((index < 0) | (index >= high)).any():
            raise IndexError("an index is out of range")
        for extent, stride in reversed(lookup.digits):
            at, index = at + index % extent * stride, index // extent
    return at * live


def _live(step, memories):
    if not step.segments:
        return torch.ones(step.shape, dtype=torch.bool)
    starts = memories[step.segments.slot][_walk(step.shape, step.segments)].long()
    ends = torch.cat([starts[1:], torch.full_like(starts[:1], step.shape[1])])
    if starts[0].any() or (ends < starts).any():
        raise IndexError("the offsets do not rise from 0")
    entries = torch.arange(step.shape[1])[:, None]
    return (starts <= entries) & (entries < ends)


def _cast(value, dtype):
    wanted = torch_dtype(dtype)
    if value.is_complex() and not wanted.is_complex and dtype != "bool":
        value = value.real
    through = {"f16": torch.float32, "bf16": torch.float32, "u8": torch.int64}.get(dtype, wanted)
    return value.to(through).to(wanted)


def _reduced(op, value, live, axes):
    if op in ("sum", "prod"):
        wide = torch.promote_types(value.dtype, torch.float64)
        wide = wide if value.is_floating_point() or value.is_complex() else value.dtype
        result = torch.where(live, value.to(wide), int(op == "prod"))
        for axis in axes:
            result = getattr(torch, op)(result, axis, keepdim=True)
        return result
    nothing = value.nan_to_num().amin() if op == "amax" else value.nan_to_num().amax()
    return getattr(torch, op)(torch.where(live, value, nothing), axes, keepdim=True)


def _run(step, memories):
    target, live = memories[step.target.slot], _live(step, memories)
    dtype = layout_of(target).dtype
    at = _addresses(step.shape, step.target, memories, torch.ones_like(live))
    if step.combine == "divide":
        counts = memories[step.factors[0].slot][_walk(step.shape, step.factors[0])].clamp(min=1)
        mode = None if target.is_floating_point() or target.is_complex() else "floor"
        target[at] = target[at].div(counts, rounding_mode=mode).to(target.dtype)
        return
    nodes = step.expression or [Node("load", dtype, (k,)) for k in range(len(step.factors))]
    if not step.expression and len(nodes) == 2:
        nodes.append(Node("mul", held(dtype), (0, 1)))
    axes, values = [axis for axis, in_row in enumerate(step.reduced) if in_row], []
    for op, own, args in nodes:
        if op == "load":
            factor = step.factors[args[0]]
            value = memories[factor.slot][_addresses(step.shape, factor, memories, live)]
            value = value.conj_physical() if factor.conj else value
            value = -value if factor.neg else value
        elif op == "constant":
            parts = struct.unpack(f"{len(args)}d", struct.pack(f"{len(args)}q", *args))
            number = args[0] if own == "i64" else complex(*parts) if own == "c128" else parts[0]
            value = torch.tensor(number, dtype=torch_dtype(own))
        elif op == "inside":
            value = _inside(step.shape, step.windows[args[0]])
        elif op == "count":
            value = live.sum(axes, keepdim=True)
        elif op == "cast":
            value = _cast(values[args[0]], own)
        elif op in REDUCTIONS:
            value = _reduced(op, values[args[0]], live, axes)
        elif op == "where":
            value = torch.where(values[args[0]] != 0, values[args[1]], values[args[2]])
        else:
            value = (SPECIAL.get(op) or getattr(torch, op))(*(values[k] for k in args))
        values.append(value.to(torch_dtype(held(own))).expand(step.shape))
    if step.combine == "set":
        target[at] = _cast(values[-1], dtype)
    else:
        wide = target.to(values[-1].dtype, copy=True)
        for place, value in zip(at.flatten().tolist(), values[-1].flatten(), strict=True):
            wide[place] = getattr(torch, JOINS[step.combine])(torch.stack([wide[place], value]))
        target[at] = wide[at].to(target.dtype)
