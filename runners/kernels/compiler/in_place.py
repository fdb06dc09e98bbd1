"""Rewrites of a functional graph that write into memory which exists already."""

from typing import Any

import torch
from torch import fx

from runners.kernels.compiler.sizes import formula
from runners.kernels.compiler.tasks import operator_of, root
from runners.ops import OPS

aten = torch.ops.aten

_VIEWS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
_WRITES = {"copy", *(op.name for op in OPS.values() if op.family == "write" and not op.in_place)}


def accumulate_products(graph: fx.Graph) -> None:
    """In a sum of two matmuls, one adds into the other's result, which saves a pass over both."""
    products = (aten.mm.default, aten.addmm.default, aten.addmm_.default)
    for total in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        terms = [n for n in total.all_input_nodes if n.target in products and len(n.users) == 1]
        terms.sort(key=lambda node: node.target is aten.mm.default)
        if len(terms) < 2 or total.kwargs or terms[1].target is not aten.mm.default:
            continue
        if all(_placement(term) == _placement(total) for term in terms):
            with graph.inserting_before(total):
                both = _call(graph, aten.addmm_.default, (terms[0], *terms[1].args), {})
            total.replace_all_uses_with(both)
            graph.erase_node(total)
            graph.erase_node(terms[1])


def update_inputs_in_place(graph: fx.Graph) -> None:
    """`cache[:, at] = new` reaches us as `cache.copy_(cache.index_put(...))`: two whole copies."""
    for write_back in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, value, updates = write_back.args[0], write_back.args[1], []
        while value.target in _VIEWS or _is_write(value):
            updates.append(value)
            value = value.args[0]
        if value is target and updates and all(_rewrite(u, write_back) for u in reversed(updates)):
            write_back.replace_all_uses_with(target)
            graph.erase_node(write_back)
    graph.eliminate_dead_code()


def _rewrite(update: Any, write_back: Any) -> bool:
    """Makes `update` change the input itself, if nothing needs the old elements after it."""
    graph, target = update.graph, write_back.args[0]
    later = (node for node in graph.nodes if node > update and node is not write_back)
    if any(root(operand) is target for node in later for operand in node.all_input_nodes):
        return False
    if _placement(update) != _placement(target):
        return False
    place, value = target, update
    with graph.inserting_before(update):
        while value.target in _VIEWS and _is_same(value.args[0], place):
            place = _call(graph, _VIEWS[value.target], (place, *value.args[2:]), value.kwargs)
            value = value.args[1]
        operands: list[fx.Node] = []
        fx.map_arg(value.args[1:], operands.append)
        if (
            _is_write(value)
            and _is_same(value.args[0], place)
            and target not in map(root, operands)
        ):
            packet = getattr(aten, f"{value.target.overloadpacket.__name__}_")
            write = getattr(packet, value.target._overloadname or "default")
            _call(graph, write, (place, *value.args[1:]), value.kwargs)
        elif value is not update and root(value) is not target:
            _call(graph, aten.copy_.default, (place, value), {})
        else:
            return False
    update.replace_all_uses_with(target)
    graph.erase_node(update)
    return True


def _is_write(node: fx.Node) -> bool:
    operator = operator_of(node)
    return operator is not None and operator.name in _WRITES


def _is_same(a: fx.Node, b: fx.Node) -> bool:
    return root(a) is root(b) and _placement(a) == _placement(b)


def _placement(node: fx.Node) -> list[Any]:
    value = node.meta["val"]
    return [value.dtype, *map(formula, (value.storage_offset(), *value.shape, *value.stride()))]


def _call(graph: fx.Graph, target: Any, args: Any, kwargs: Any) -> fx.Node:
    node = graph.call_function(target, args, kwargs)
    fakes, named = fx.map_arg((args, kwargs), lambda operand: operand.meta["val"])
    node.meta["val"] = target(*fakes, **named) if target.is_view else fakes[0]
    return node
