"""Reads the nodes of an ATen graph: which are views, and which are work for our kernels."""

from collections.abc import Hashable, Mapping
from operator import getitem
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor, fx
from torch._ops import OpOverload

from runners.kernels.calls import Call, Operator
from runners.kernels.compiler.sizes import formula, symbols_in, worked_out
from runners.kernels.regions.chain import Start
from runners.kernels.regions.works import fill, work_of
from runners.kernels.storage import tensors_in
from runners.kernels.tensors import described, dtype_name
from runners.ops import Op, OperandError
from runners.ops.layout import Layout, Number

_TRIAL_SIZE = 2
"""Stands for a size that depends on data, while an op is asked whether it takes its operands."""


class Work(NamedTuple):
    """A call of an op. Its sizes, offsets and whole numbers may be formulas."""

    op: Op
    arguments: list[Any]
    starts: list[Start]
    """For each tensor. Its memory is the node that makes it, if any does."""


class Task(NamedTuple):
    works: list[Work]
    made: dict[Hashable, Layout]
    """The new memories that they write."""
    device: torch.device


def task_of(node: fx.Node, symbols: Mapping[sympy.Symbol, fx.Node]) -> Task | None:
    """What our kernels do for `node`, if they can."""
    call = callee(node)
    operator, value = operator_of(call), node.meta.get("val")
    if operator is None or operator.is_view or not isinstance(value, Tensor):
        return None
    if operator.written and node.users:
        return None
    numbers = (torch.SymFloat, torch.SymBool)
    if any(isinstance(n.meta.get("val"), (*numbers, type(None))) for n in call.all_input_nodes):
        return None
    nodes = {id(operand.meta["val"]): operand for operand in call.all_input_nodes}
    result = operator.written[0] if operator.written else value.detach()
    calls: list[Call] = []
    made: dict[Hashable, Tensor] = {} if operator.written else {node: result}

    def scalar(number: Any, like: Tensor) -> Tensor:
        calls.append(fill(number, made.setdefault(object(), like.new_empty(()))))
        return calls[-1].tensors[0]

    def start(tensor: Tensor) -> Start:
        for memory, whole in made.items():
            if tensor is whole or tensor._base is whole:
                return Start(memory, 0)
        base = root(nodes[id(tensor)])
        return Start(base, formula(tensor.storage_offset() - base.meta["val"].storage_offset()))

    if (work := work_of(operator, result if call is node else [result], scalar)) is None:
        return None
    if any(tensor.device != value.device for tensor in tensors_in(operator.arguments)):
        return None
    if value.is_cuda and work.op.family == "write" and torch.are_deterministic_algorithms_enabled():
        return None
    try:
        works = [
            Work(
                op, described(op.roles, [*named.values()], layout, _number), [*map(start, tensors)]
            )
            for (op, named), tensors in ((each, each.tensors) for each in (*calls, work))
        ]
        # A part also checks the whole of each tensor, and learns its sizes from earlier nodes.
        wholes = [
            layout("input", root(nodes[id(t)]).meta["val"]) for t in work.tensors if id(t) in nodes
        ]
        known = {s: symbols[s] for s in symbols_in([works, wholes]) if symbols[s] < node}
        hints = {s: each.meta["val"].node.hint or _TRIAL_SIZE for s, each in known.items()}
        worked_out(wholes, hints)
        for op, arguments, _ in worked_out(works, hints):
            op.lower(*arguments)
    except (OperandError, KeyError):
        return None
    return Task(works, {memory: layout("out", t) for memory, t in made.items()}, value.device)


def layout(name: str, tensor: Tensor, is_index: bool = False) -> Layout:
    shape, strides = (tuple(map(formula, sizes)) for sizes in (tensor.shape, tensor.stride()))
    dtype = dtype_name(tensor, name, is_index)
    return Layout(shape, strides, dtype, tensor.is_conj(), tensor.is_neg())


def _number(value: Any) -> Number:
    return Number("i64", (formula(value),)) if isinstance(value, torch.SymInt) else Number.of(value)


def operator_of(node: fx.Node) -> Operator | None:
    """The ATen operator that `node` calls, on PyTorch's fake values."""
    if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
        return None
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda operand: operand.meta.get("val"))
    return Operator.of(node.target, args, kwargs)


def callee(node: fx.Node) -> fx.Node:
    """`node`, or the call with several results of which it is the first and the only one used."""
    call: Any = node.args[0] if node.target is getitem and node.args[1] == 0 else node
    return call if len(call.users) == 1 and "_embedding_bag" in str(call.target) else node


def is_view(node: fx.Node) -> bool:
    """Whether it only picks elements of its first argument, so that its layout says it all."""
    base: Any = node.args[0] if node.args else None
    if node.target is getitem:
        return isinstance(base, fx.Node) and is_view(base)
    operator = operator_of(node)
    if operator is None or not operator.is_view or operator.written or "strided" in operator.name:
        return False
    values = [base.meta.get("val"), *tensors_in(node.meta.get("val"))]
    if len(values) < 2 or not isinstance(values[0], Tensor):
        return False
    return all((v.dtype, v.layout) == (values[0].dtype, torch.strided) for v in values)


def root(node: Any) -> fx.Node:
    """The node whose memory `node` is a view of."""
    while is_view(node):
        node = node.args[0]
    base: fx.Node = node
    return base


def mutates(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable
