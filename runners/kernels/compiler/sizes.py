"""PyTorch's symbolic sizes as formulas, which a tape's symbols can be put through."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from math import prod
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": lambda base, exponent: prod([base] * exponent),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Max": max,
    "Min": min,
}


def formula(size: Any) -> Any:
    """An int, or a sympy expression."""
    expression = size.node.expr if isinstance(size, torch.SymInt) else sympy.sympify(size)
    return int(expression) if expression.is_Integer else expression


def symbols_in(values: Any) -> set[sympy.Symbol]:
    formulas = (leaf for leaf in tree_leaves(values) if isinstance(leaf, sympy.Basic))
    return {symbol for each in formulas for symbol in each.free_symbols}


def worked_out(values: Any, known: Mapping[sympy.Symbol, int]) -> Any:
    """Nested `values` with a number for each formula. A KeyError if one is beyond us."""
    results: dict[sympy.Basic, Any] = dict(known)

    def result(expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression not in results:
            function = _FUNCTIONS[type(expression).__name__]
            results[expression] = reduce(function, map(result, expression.args))
        return results[expression]

    return tree_map_only(sympy.Basic, result, values)


def name_symbols(graph: fx.Graph) -> dict[sympy.Symbol, fx.Node]:
    """The first node whose value is each symbol. It adds one for those that only tensors hold."""
    named: dict[sympy.Symbol, fx.Node] = {}
    inputs = graph.find_nodes(op="placeholder")
    body = [node for node in graph.nodes if node.op != "placeholder"]

    def is_new(size: Any) -> bool:
        symbol = formula(size) if isinstance(size, torch.SymInt) else None
        return isinstance(symbol, sympy.Symbol) and symbol not in named

    for node in [*sorted(inputs, key=lambda node: not is_new(node.meta.get("val"))), *body]:
        if is_new(value := node.meta.get("val")):
            named[formula(value)] = node
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested:
            continue
        aten = torch.ops.aten
        for read, sizes in (
            (aten.sym_size.int, value.shape),
            (aten.sym_stride.int, value.stride()),
        ):
            for axis, size in enumerate(sizes):
                if is_new(size):
                    with graph.inserting_after(inputs[-1] if node in inputs else node):
                        named[formula(size)] = graph.call_function(read, (node, axis))
                    named[formula(size)].meta["val"] = size
    return named
