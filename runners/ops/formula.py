"""Builds a pass's expression, with no node twice and none unused."""

from collections.abc import Callable
from typing import TypeVar

from runners.ops.expression import COMPARISONS, REDUCTIONS, Node, held
from runners.ops.layout import DTYPES, Number, Shape
from runners.ops.program import Access, Combine, Pass, Window
from runners.ops.promotion import REAL_OF

_T = TypeVar("_T")


class Formula:
    """Each method gives the position of a node."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._factors: list[Access] = []
        self._windows: list[Window] = []

    def dtype(self, value: int) -> str:
        return self._nodes[value].dtype

    def load(self, access: Access, dtype: str) -> int:
        return self._node("load", dtype, _entered(self._factors, access))

    def inside(self, window: Window) -> int:
        return self._node("inside", "bool", _entered(self._windows, window))

    def count(self) -> int:
        return self._node("count", "i64")

    def number(self, number: Number | complex, dtype: str) -> int:
        given, words = number if isinstance(number, Number) else Number.of(number)
        return self.cast(self._node("constant", "i64" if given == "bool" else given, *words), dtype)

    def cast(self, value: int, dtype: str) -> int:
        unchanged = dtype in (self.dtype(value), held(self.dtype(value)))
        return value if unchanged else self._node("cast", dtype, value)

    def apply(self, op: str, *operands: int) -> int:
        dtype = held(self.dtype(operands[-1]))
        if op == "conj" and dtype not in REAL_OF:
            return operands[0]
        if op in COMPARISONS:
            dtype = "bool"
        return self._node(op, REAL_OF.get(dtype, dtype) if op == "abs" else dtype, *operands)

    def replay(self, step: Pass, dtype: str, load: Callable[[int, str], int] | None = None) -> int:
        """The value of a pass whose target has `dtype`. `load` may stand in for its factors."""
        values: list[int] = []
        for op, own, args in step.expression or _product(len(step.factors), dtype):
            if op == "load":
                value = load(args[0], own) if load else self.load(step.factors[args[0]], own)
            elif op == "inside":
                value = self.inside(step.windows[args[0]])
            elif op in ("constant", "count"):
                value = self._node(op, own, *args)
            elif op == "cast":
                value = self.cast(values[args[0]], own)
            else:
                value = self.apply(op, *(values[at] for at in args))
            values.append(value)
        return self.cast(values[-1], dtype) if step.rounds else values[-1]

    def finish(
        self,
        value: int,
        shape: Shape,
        target: Access,
        dtype: str,
        combine: Combine = "set",
        reduced: Shape = (),
    ) -> Pass:
        """The pass that takes `value` to a target of `dtype`, in the fast form if it has one."""
        last = self._nodes[value]
        if rounds := last.op == "cast" and last.dtype == dtype and combine == "set":
            value = last.args[0]
        factors = self._as_product(value, dtype) if DTYPES[dtype].size > 1 else None
        if factors and len(factors) <= (2 if combine in ("set", "add") else 1):
            return Pass(shape, target, factors, combine, rounds=rounds)
        kept = self._needed(value)
        if not any(node.op in REDUCTIONS for node in kept._nodes):
            reduced = ()
        nodes, windows = tuple(kept._nodes), tuple(kept._windows)
        step = Pass(shape, target, tuple(kept._factors), combine, False, nodes, windows, reduced)
        return step._replace(rounds=rounds)

    def _node(self, op: str, dtype: str, *args: int) -> int:
        return _entered(self._nodes, Node(op, dtype, args))

    def _needed(self, value: int) -> "Formula":
        needed = {value}
        for at in reversed(range(value + 1)):
            needed.update(self._nodes[at].operands if at in needed else ())
        kept, places = Formula(), dict[int, int]()
        for at in sorted(needed):
            op, dtype, args = node = self._nodes[at]
            if op == "load":
                args = (_entered(kept._factors, self._factors[args[0]]),)
            elif op == "inside":
                args = (_entered(kept._windows, self._windows[args[0]]),)
            elif node.operands:
                args = tuple(places[operand] for operand in args)
            places[at] = kept._node(op, dtype, *args)
        return kept

    def _as_product(self, value: int, dtype: str, depth: int = 3) -> tuple[Access, ...] | None:
        op, own, args = self._nodes[value]
        if op == "load":
            factor = self._factors[args[0]]
            return (factor,) if own == dtype and not factor.windows else None
        if op not in ("mul", "neg", "conj") or not depth:
            return None
        parts = [self._as_product(operand, dtype, depth - 1) for operand in args]
        if not all(parts):
            return None
        factors = [factor for part in parts for factor in part or ()]
        return tuple(
            f._replace(conj=f.conj != (op == "conj"), neg=f.neg != (op == "neg" and not at))
            for at, f in enumerate(factors)
        )


def _product(factors: int, dtype: str) -> list[Node]:
    loads = [Node("load", dtype, (at,)) for at in range(factors)]
    return loads if factors == 1 else [*loads, Node("mul", held(dtype), (0, 1))]


def _entered(items: list[_T], item: _T) -> int:
    # A list, since hashing would tie a tape to its symbols' values.
    if item not in items:
        items.append(item)
    return items.index(item)
