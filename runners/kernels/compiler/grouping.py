"""Rebuilds a graph with one call for each connected group of the nodes that our kernels cover.

PyTorch's own nodes keep their order, on which random numbers depend. Ours wait until one of those
needs them, or until nothing more can join them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import getitem

import torch
from torch import fx

from runners.kernels.compiler.part import Part
from runners.kernels.compiler.sizes import name_symbols, symbols_in
from runners.kernels.compiler.tasks import Task, callee, is_view, layout, mutates, task_of
from runners.kernels.dispatch import Kernels

KernelsFor = Callable[[torch.device], Kernels]
_DEVICES = ("cpu", "cuda")


def regrouped(module: fx.GraphModule, kernels: KernelsFor) -> fx.GraphModule:
    return fx.GraphModule(module, _Regrouping(module.graph, kernels).graph)


class _Regrouping:
    def __init__(self, old: fx.Graph, kernels: KernelsFor) -> None:
        self.graph, self._kernels, self._symbols = fx.Graph(), kernels, name_symbols(old)
        self._copies: dict[fx.Node, fx.Node] = {}
        self._waiting: dict[fx.Node, Task] = {}
        for node in old.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
            node.replace_all_uses_with(node.args[0])
        tasks = {node: task_of(node, self._symbols) for node in old.nodes}
        self._tasks = {
            node: task for node, task in tasks.items() if task and task.device.type in _DEVICES
        }
        hidden = {callee(node) for node in self._tasks} - self._tasks.keys()
        nodes = [node for node in old.nodes if not is_view(node) and node not in hidden]
        self._sources = {
            node: _sources(callee(node) if node in self._tasks else node) for node in nodes
        }
        self._readers: dict[fx.Node, set[fx.Node]] = defaultdict(set)
        """For each memory, the nodes that have yet to read it."""
        for node, sources in self._sources.items():
            for source in sources:
                self._readers[source].add(node)
        for node in nodes:
            self._visit(node)

    def _visit(self, node: fx.Node) -> None:
        if node in self._tasks:
            self._waiting[node] = self._tasks[node]
        if mutates(node):
            self._emit(set(self._waiting), stored=set(self._waiting))
        if node not in self._tasks:
            needed = self._waiting.keys() & self._sources[node]
            self._emit(self._connected(needed), stored=needed)
            _copy(node, self.graph, self._copies)
            self._finish(node)
        elif node in self._waiting and not self._is_redone(node):
            group = self._connected({node})
            stored = (member for member in group if not self._is_redone(member))
            later = {reader for member in stored for reader in self._readers[member]} - group
            if not later & self._tasks.keys():
                self._emit(group, stored=set())

    def _is_redone(self, node: fx.Node) -> bool:
        """Whether each group that reads it makes it anew: a fill, or a read at indices."""
        op = self._tasks[node].works[-1].op
        is_cheap = (op.family == "read" or op.name == "fill") and not mutates(node)
        return is_cheap and self._readers[node] <= self._tasks.keys()

    def _connected(self, nodes: Iterable[fx.Node]) -> set[fx.Node]:
        group, unseen = set(), list(nodes)
        while unseen:
            if (node := unseen.pop()) in self._waiting and node not in group:
                group.add(node)
                unseen += self._sources[node]
                if not self._is_redone(node):
                    readers = self._readers[node] & self._waiting.keys()
                    unseen += [reader for reader in readers if not self._is_redone(reader)]
        return group

    def _emit(self, group: set[fx.Node], stored: set[fx.Node]) -> None:
        for device in dict.fromkeys(task.device for task in self._waiting.values()):
            tasks = {n: t for n, t in self._waiting.items() if n in group and t.device == device}
            for node in reversed(tasks):
                if node in stored or not (self._readers[node] and self._is_redone(node)):
                    self._finish(node)
            outputs = [node for node in tasks if node not in self._waiting and self._readers[node]]
            if tasks:
                self._call(tasks, outputs, device)

    def _finish(self, node: fx.Node) -> None:
        self._waiting.pop(node, None)
        for source in self._sources[node]:
            self._readers[source].discard(node)

    def _call(
        self, tasks: dict[fx.Node, Task], outputs: list[fx.Node], device: torch.device
    ) -> None:
        inputs = dict.fromkeys(s for node in tasks for s in self._sources[node] if s not in tasks)
        tensors = {
            start.memory for task in tasks.values() for w in task.works for start in w.starts
        }
        layouts = {node: layout(node.name, node.meta["val"]) for node in inputs if node in tensors}
        if not layouts:
            # No kernel runs without a tensor to name its device, and a fill gains nothing.
            copies = dict(self._copies)
            self._copies |= {node: _copy(node, self.graph, copies) for node in outputs}
            return
        wanted = symbols_in([[task.works for task in tasks.values()], [*layouts.values()]])
        inputs |= dict.fromkeys(node for s, node in self._symbols.items() if s in wanted)
        eager = fx.Graph()
        copies = {node: eager.placeholder(node.name) for node in inputs}
        for node in tasks:
            _copy(node, eager, copies)
        eager.output(tuple(copies[node] for node in outputs))
        part = Part(list(inputs), layouts, list(tasks.values()), outputs)
        function = part.function(self._kernels(device), fx.GraphModule({}, eager).forward)
        call = self.graph.call_function(function, tuple(self._copies[node] for node in inputs))
        for at, node in enumerate(outputs):
            self._copies[node] = self.graph.call_function(getitem, (call, at))


def _sources(node: fx.Node) -> list[fx.Node]:
    """The nodes that it reads, and that the views which it reads are made from."""
    found: list[fx.Node] = []
    for operand in node.all_input_nodes:
        found += _sources(operand) if is_view(operand) else [operand]
    return found


def _copy(node: fx.Node, graph: fx.Graph, copies: dict[fx.Node, fx.Node]) -> fx.Node:
    """`node` in another graph, after any of its operands that are not there yet."""
    if node not in copies:
        for operand in node.all_input_nodes:
            _copy(operand, graph, copies)
        copies[node] = graph.node_copy(node, copies.__getitem__)
    return copies[node]
