"""A group of a graph's nodes as one call: a fused program, lowered once for many sizes."""

from collections.abc import Callable, Hashable
from operator import attrgetter, itemgetter
from typing import Any

import sympy
import torch
from torch import fx

from runners.kernels.compiler.buffers import as_program
from runners.kernels.compiler.sizes import formula, worked_out
from runners.kernels.compiler.tasks import Task
from runners.kernels.dispatch import Kernels, require_layout
from runners.kernels.regions.chain import Chain
from runners.kernels.regions.fusion import fuse
from runners.ops import OperandError
from runners.ops.layout import Layout
from runners.ops.op import Role
from runners.ops.program import Extra, Program
from runners.ops.symbols import evaluated
from runners.ops.verify import verify


class Part:
    def __init__(
        self,
        inputs: list[fx.Node],
        layouts: dict[fx.Node, Layout],
        tasks: list[Task],
        outputs: list[fx.Node],
    ) -> None:
        """Of the `inputs`, the kernels take the tensors that have `layouts`, and the symbols."""
        values = {node: node.meta["val"] for node in inputs}
        sizes = {node: formula(v) for node, v in values.items() if isinstance(v, torch.SymInt)}
        self._symbols = {
            node: size for node, size in sizes.items() if isinstance(size, sympy.Symbol)
        }
        self._layouts, self._outputs = layouts, outputs
        self._taken = [inputs.index(node) for node in (*layouts, *self._symbols)]
        self._works = [work for task in tasks for work in task.works]
        self._made = {memory: each for task in tasks for memory, each in task.made.items()}

    def function(self, kernels: Kernels, eager: Callable[..., Any]) -> Callable[..., Any]:
        """Takes the inputs, and gives a tuple of the outputs."""
        roles: dict[str, Role] = dict.fromkeys((node.name for node in self._layouts), "data")
        roles |= dict.fromkeys((node.name for node in self._symbols), "operand")
        run, taken = kernels.dispatcher(roles, self._lower), self._taken
        pick = itemgetter(*taken) if len(taken) > 1 else lambda inputs: (inputs[taken[0]],)

        def fused(*inputs: Any) -> Any:
            try:
                return run(pick(inputs))
            except OperandError:
                # Nothing is written yet. PyTorch takes what our kernels refuse: a tensor subclass,
                # inputs that overlap, or an operator's result with other strides than it promised.
                return eager(*inputs)

        return fused

    def _lower(self, *given: Any) -> Program:
        layouts, numbers = given[: len(self._layouts)], given[len(self._layouts) :]
        known = {s: n.words[0] for s, n in zip(self._symbols.values(), numbers, strict=True)}
        arguments: dict[Hashable, Layout] = dict(zip(self._layouts, layouts, strict=True))
        for node, planned in worked_out(self._layouts, known).items():
            require_layout(node.name, arguments[node], planned)
        chain = Chain()
        for op, operands, starts in worked_out(self._works, known):
            chain.add(op.lower(*operands), starts)
        fuse(chain, {*arguments, *self._outputs})
        made = {memory: Extra(each) for memory, each in worked_out(self._made, known).items()}
        program = as_program(chain, arguments, made | chain.extras, self._outputs)
        # For these sizes alone, to leave the tape free: fusion has guarded all that it relies on.
        verify(evaluated(program, attrgetter("value")))
        return program
