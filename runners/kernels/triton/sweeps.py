"""Puts an expression in the order in which the kernel unrolls it.

A reduction's *round* is one more than the latest among those that it depends on. Where rows are too
long for a tile, each round is a sweep along them, which computes again whatever it needs.
"""

from collections.abc import Collection, Sequence
from typing import Any

import triton.language as tl

from runners.kernels.triton.parameters import Operation, Part, Sweep
from runners.ops.expression import REDUCTIONS, Node, held
from runners.ops.layout import Layout
from runners.ops.program import Pass


def has_rows(step: Pass) -> bool:
    return any(node.op in REDUCTIONS for node in step.expression)


def rounds(nodes: Sequence[Node]) -> list[list[int]]:
    """The positions of the reductions, round by round."""
    latest: list[int] = []
    for node in nodes:
        latest.append(
            max((latest[at] for at in node.operands), default=0) + (node.op in REDUCTIONS)
        )
    found = [at for at in _needed(nodes, [len(nodes) - 1], ()) if nodes[at].op in REDUCTIONS]
    return [[at for at in found if latest[at] == n] for n in sorted({latest[at] for at in found})]


def expression_of(step: Pass, slots: Sequence[Layout]) -> list[Node]:
    """The pass's nodes, even on the fast path, down to the type in which it writes or combines."""
    dtype, nodes = slots[step.target.slot].dtype, list(step.expression)
    if not nodes:
        nodes = [Node("load", slots[f.slot].dtype, (at,)) for at, f in enumerate(step.factors)]
        nodes += [Node("mul", held(nodes[0].dtype), (0, 1))] if nodes[1:] else []
    wanted = dtype if step.combine == "set" else held(dtype)
    if nodes and step.combine != "divide" and nodes[-1].dtype != wanted:
        nodes.append(Node("cast", wanted, (len(nodes) - 1,)))
    return nodes


def unrolled(
    nodes: Sequence[Node], urgency: Sequence[Any], looped: bool
) -> tuple[tuple[Sweep, ...], tuple[Operation, ...]]:
    """The sweeps, and the expression that is stored after them. Each round begins with all its
    loads, so that they are in flight together, sorted by their factors' `urgency`."""
    if not nodes:
        return (), ()
    rough, last = _rough(nodes), [len(nodes) - 1]
    totals: list[int] = []

    def ordered(wanted: Sequence[int], known: Collection[int]) -> list[int]:
        needed = _needed(nodes, wanted, known)
        loads = [at for at in needed if nodes[at].op == "load"]
        loads.sort(key=lambda at: urgency[nodes[at].args[0]])
        return loads + [at for at in needed if at not in loads]

    def operation(at: int, order: list[int]) -> Operation:
        op, dtype, args = node = nodes[at]
        parts = tuple(map(Part, args)) if op == "constant" else ()
        if at in totals:
            op, args = "total", (totals.index(at),)
        elif node.operands or parts:
            args = tuple(map(order.index, node.operands))
        constants = tuple(map(tl.constexpr, args))
        return Operation(
            tl.constexpr(op), tl.constexpr(dtype), constants, parts, tl.constexpr(at in rough)
        )

    sweeps, order = [], list[int]()
    for reductions in rounds(nodes):
        if looped:
            body = ordered([nodes[at].args[0] for at in reductions], totals)
            sweeps.append(
                Sweep(*(tuple(operation(at, body) for at in p) for p in (body, reductions)))
            )
            totals += reductions
        else:
            order += [at for at in ordered(reductions, order) if at not in order]
    order += [at for at in ordered(last, totals + order) if at not in order]
    return tuple(sweeps), tuple(operation(at, order) for at in order)


def _needed(nodes: Sequence[Node], wanted: Sequence[int], known: Collection[int]) -> list[int]:
    """The wanted nodes and all that they take, but for the operands of those that are known."""
    needed = set(wanted)
    for at in reversed(range(len(nodes))):
        if at in needed and at not in known:
            needed.update(nodes[at].operands)
    return sorted(needed)


def _rough(nodes: Sequence[Node]) -> set[int]:
    """The nodes that are only multiplied or divided on their way to 16 bits. Nothing can cancel
    there, so an error of a few ulps in f32 stays far below the last bit that is kept."""
    exact = {len(nodes) - 1}
    for at, node in reversed([*enumerate(nodes)]):
        narrows = node.op == "cast" and node.dtype in ("f16", "bf16")
        if not narrows and (at in exact or node.op not in ("mul", "div", "neg")):
            exact.update(node.operands)
    return {at for at, node in enumerate(nodes) if node.dtype == "f32"} - exact
