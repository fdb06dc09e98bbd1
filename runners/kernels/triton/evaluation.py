# mypy: ignore-errors
"""Device code that unrolls an expression over a tile."""

import triton
import triton.language as tl

from runners.kernels.triton.arithmetic import chosen, signed
from runners.kernels.triton.folding import folded, is_reduction, padded
from runners.kernels.triton.maths import binary, cast, part_type, unary
from runners.kernels.triton.memory import from_bits, load, locate, turned, within


@triton.jit
def value_of(pointers, plan, wanted, levels, inside):
    """The plan's value where it is `wanted`, and where its indices are in range."""
    values, valid = evaluate(pointers, plan, plan.expression, (), wanted, levels, inside)
    return values[len(values) - 1], valid


@triton.jit
def evaluate(pointers, plan, nodes, given, wanted, levels, inside):
    """The value of each node. `given` has the rows' length, then the totals of earlier sweeps."""
    rank: tl.constexpr = len(levels)
    values = ()
    valid = tl.full([1] * rank, 1, tl.int1)
    for i in tl.static_range(tl.constexpr(nodes.__len__())):
        if nodes[i].op == "load":
            value, also = _read(
                pointers, plan, plan.factors[nodes[i].args[0]], wanted, levels, inside
            )
            valid &= also
        elif nodes[i].op == "constant":
            value = _constant(nodes[i].constant, part_type(nodes[i].dtype), rank)
        elif nodes[i].op == "inside":
            value = (within(plan.windows[nodes[i].args[0]], levels, inside, plan.wide),)
        elif nodes[i].op == "count":
            value = given[0]
        elif nodes[i].op == "total":
            value = given[1 + nodes[i].args[0]]
        elif is_reduction(nodes[i].op):
            value = padded(values[nodes[i].args[0]], inside[plan.rows.dimension], nodes[i].op)
            value = folded(value, nodes[i].op, plan.dimensions[0].place)
            value = folded(value, nodes[i].op, plan.dimensions[plan.rows.dimension].place)
        elif nodes[i].op == "cast":
            value = cast(values[nodes[i].args[0]], nodes[i].dtype)
        elif len(nodes[i].args) == 1:
            value = unary(nodes[i].op, values[nodes[i].args[0]], nodes[i].rough)
        elif len(nodes[i].args) == 2:
            value = binary(
                nodes[i].op, values[nodes[i].args[0]], values[nodes[i].args[1]], nodes[i].rough
            )
        else:
            condition = values[nodes[i].args[0]][0] != 0
            value = chosen(condition, values[nodes[i].args[1]], values[nodes[i].args[2]])
        values = values + (value,)  # noqa: RUF005 (Triton cannot unpack into a tuple)
    return values, valid


@triton.jit
def _constant(parts, element: tl.constexpr, rank: tl.constexpr):
    return [from_bits(part.bits, element, rank) for part in parts]


@triton.jit
def _read(pointers, plan, factor, wanted, levels, inside):
    base = pointers[factor.walk.slot]
    offsets, mask, in_range = locate(pointers, factor, levels, inside, plan.wide)
    if len(factor.constant) > 0:
        value = _constant(factor.constant, base.dtype.element_ty, len(levels))
    else:
        if len(factor.spread) > 0:
            mask &= tl.full(factor.spread, 1, tl.int1)
        value = load(base, offsets, mask & wanted, factor.walk.order, factor.is_complex)
        for i in tl.static_range(len(factor.walk.terms)):
            value = _forwards(value, factor.walk.terms[i], plan.dimensions)
    return signed(value, factor.conj, factor.neg), in_range


@triton.jit
def _forwards(value, term, dimensions):
    if term.mirror:
        value = [turned(part, dimensions[term.dimension].place, term.mirror) for part in value]
    return value
