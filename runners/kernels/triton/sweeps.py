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
        later = node.op in REDUCTIONS and not node.args[1:]
        latest.append(max((latest[at] for at in node.operands), default=0) + later)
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


def online(nodes: Sequence[Node]) -> list[Node]:
    """Lets the sum of a softmax join the sweep of its maximum, as `Sweep` describes."""

    def shortened(node: Node) -> Node:
        if node.op != "sum" or (power := nodes[node.args[0]]).op != "exp":
            return node
        if (difference := nodes[power.args[0]]).op != "sub":
            return node
        x, largest = difference.args
        is_shift = (nodes[largest].op, nodes[largest].args) == ("amax", (x,))
        return node._replace(args=(x, largest)) if is_shift else node

    return [*map(shortened, nodes)]


def at_once(
    nodes: Sequence[Node], urgency: Sequence[Any], loads_first: bool
) -> tuple[Operation, ...]:
    """The expression for a tile that holds whole rows, or has none."""
    order: list[int] = []
    for wanted in [*([] if loads_first else rounds(nodes)), [len(nodes) - 1]] if nodes else []:
        order += [at for at in _ordered(nodes, urgency, wanted, order) if at not in order]
    return _operations(nodes, order, order, [])


def in_sweeps(
    nodes: Sequence[Node], urgency: Sequence[Any]
) -> tuple[tuple[Sweep, ...], tuple[Operation, ...]]:
    """The sweeps, and the expression that is stored after them."""
    sweeps, totals = [], list[int]()
    for reductions in rounds(nodes):
        body = _ordered(nodes, urgency, [nodes[at].args[0] for at in reductions], totals)
        taken = _operations(nodes, reductions, body + reductions, totals)
        sweeps.append(Sweep(_operations(nodes, body, body, totals), taken))
        totals += reductions
    order = _ordered(nodes, urgency, [len(nodes) - 1], totals)
    return tuple(sweeps), _operations(nodes, order, order, totals)


def _ordered(
    nodes: Sequence[Node], urgency: Sequence[Any], wanted: Sequence[int], known: Collection[int]
) -> list[int]:
    """All loads come first, so that they are in flight together, by their factors' `urgency`."""
    needed = _needed(nodes, wanted, known)
    loads = [at for at in needed if nodes[at].op == "load"]
    loads.sort(key=lambda at: urgency[nodes[at].args[0]])
    return loads + [at for at in needed if at not in loads]


def _operations(
    nodes: Sequence[Node], chosen: Sequence[int], order: Sequence[int], totals: Sequence[int]
) -> tuple[Operation, ...]:
    """The chosen nodes, with operands numbered by `order`. The `totals` are known by now."""
    rough = _rough(nodes)

    def operation(at: int) -> Operation:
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

    return tuple(map(operation, chosen))


def _needed(nodes: Sequence[Node], wanted: Sequence[int], known: Collection[int]) -> list[int]:
    """The wanted nodes and all that they take, but for the operands of those that are known."""
    needed = set(wanted)
    for at in reversed(range(len(nodes))):
        if at in needed and at not in known:
            needed.update(nodes[at].operands)
    return sorted(needed)


def _rough(nodes: Sequence[Node]) -> set[int]:
    """The nodes that are only multiplied, divided or summed as exponentials on their way to 16
    bits. Nothing cancels there, so some ulps of f32 stay far below the last bit that is kept."""
    exact = {len(nodes) - 1}
    for at, node in reversed([*enumerate(nodes)]):
        narrows = node.op == "cast" and node.dtype in ("f16", "bf16")
        of_powers = node.op == "sum" and not node.args[1:] and nodes[node.args[0]].op == "exp"
        if not narrows and (at in exact or not (of_powers or node.op in ("mul", "div", "neg"))):
            exact.update(node.operands)
    return {at for at, node in enumerate(nodes) if node.dtype == "f32"} - exact
