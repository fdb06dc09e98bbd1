"""Argument rules that several ops share, and the builder of their programs."""

from typing import Any

from runners.ops.expression import Node
from runners.ops.formula import Formula
from runners.ops.layout import DTYPES, Layout, Shape
from runners.ops.overlap import overlaps_itself
from runners.ops.program import Access, Combine, Extra, Pass, Program


class OperandError(ValueError):
    """An argument that the op cannot take."""

    def __init__(self, operand: str, reason: str) -> None:
        super().__init__(operand, reason)
        self.operand = operand
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.operand}: {self.reason}"


class OperandIndexError(OperandError, IndexError):
    """A dim, or any index at all, that the input does not have."""


def same_dtype(name: str, operand: Layout, dtype: str) -> None:
    if operand.dtype != dtype:
        raise OperandError(name, f"dtype {operand.dtype} is not {dtype}; convert one of them")


def broadcast(name: str, shape: Shape, other_name: str, other: Shape) -> Shape:
    rank = max(len(shape), len(other))
    pairs = list(zip(padded(shape, rank, 1), padded(other, rank, 1), strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise OperandError(name, f"{shape} does not broadcast with {other_name} {other}")
    return tuple(n if m == 1 else m for m, n in pairs)


def padded(values: Shape, rank: int, fill: int) -> Shape:
    return (fill,) * (rank - len(values)) + values


def strides_over(layout: Layout, rank: int) -> Shape:
    """The strides of `layout` once broadcast to `rank` axes."""
    strides = (0 if n == 1 else s for n, s in zip(layout.shape, layout.strides, strict=True))
    return padded(tuple(strides), rank, 0)


class Builder:
    """Collects the slots and passes of one call."""

    def __init__(self, *arguments: Any) -> None:
        """Each layout among the arguments, or in a list among them, gets a slot."""
        items = (item for a in arguments for item in (a if type(a) in (list, tuple) else [a]))
        self.slots = [item for item in items if isinstance(item, Layout)]
        self.extras: list[Extra] = []
        self.passes: list[Pass] = []

    def output(self, out: Layout | None, new: Layout) -> int:
        """The slot of the result: `out`, or a `new` tensor. Call it before adding any extra."""
        if out is None:
            return self.extra(new)
        same_dtype("out", out, new.dtype)
        if out.shape != new.shape:
            raise OperandError("out", f"shape {out.shape} is not the result's shape {new.shape}")
        self.slots.append(out)
        return self.writable("out", len(self.slots) - 1)

    def writable(self, name: str, slot: int) -> int:
        if overlaps_itself(self.slots[slot]):
            raise OperandError(name, "several elements share one address; write to a clone")
        return slot

    def extra(self, layout: Layout, constant: float | None = None) -> int:
        self.slots.append(layout)
        self.extras.append(Extra(layout, constant))
        return len(self.slots) - 1

    def constant(self, value: float, dtype: str, rank: int) -> Access:
        return Access(self.extra(Layout((), (), dtype), value), (0,) * rank)

    def whole(self, slot: int, rank: int) -> Access:
        """Every element of a slot, broadcast to `rank` axes."""
        return Access(slot, strides_over(self.slots[slot], rank))

    def emit(
        self,
        shape: Shape,
        target: Access,
        *factors: Access,
        combine: Combine = "set",
        precise: bool = False,
    ) -> None:
        """Adds a pass, folding the conjugate and negative bits of its tensors into its factors."""
        if 0 in shape:
            return
        stored = self.slots[target.slot]
        if stored.neg and combine in ("max", "min"):
            combine = "min" if combine == "max" else "max"
        if combine != "divide":
            negate = stored.neg and combine != "mul"
            factors = tuple(
                factor._replace(
                    conj=self.slots[factor.slot].conj != stored.conj,
                    neg=self.slots[factor.slot].neg != (negate and position == 0),
                )
                for position, factor in enumerate(factors)
            )
        # The fast path has no elements of one byte.
        load = (Node("load", stored.dtype, (0,)),) if DTYPES[stored.dtype].size == 1 else ()
        self.passes.append(Pass(shape, target, factors, combine, precise, load).simplified())

    def load(self, formula: Formula, access: Access) -> int:
        """A factor's value, with the conjugate and negative bits of its tensor."""
        layout = self.slots[access.slot]
        return formula.load(access._replace(conj=layout.conj, neg=layout.neg), layout.dtype)

    def compute(
        self,
        shape: Shape,
        target: Access,
        formula: Formula,
        value: int,
        reduced: Shape = (),
        segments: Access | None = None,
    ) -> None:
        """Adds a pass that stores a value."""
        if 0 in shape:
            return
        stored = self.slots[target.slot]
        for op, is_set in (("conj", stored.conj), ("neg", stored.neg)):
            value = formula.apply(op, formula.cast(value, stored.dtype)) if is_set else value
        step = formula.finish(value, shape, target, stored.dtype, reduced=reduced)
        self.passes.append(step._replace(segments=segments).simplified())

    def convert(self, target: int, source: int) -> None:
        """Adds a pass that casts a whole slot into another."""
        shape, formula = self.slots[target].shape, Formula()
        value = self.load(formula, self.whole(source, len(shape)))
        self.compute(shape, self.whole(target, len(shape)), formula, value)

    def program(self, result: int) -> Program:
        arguments = self.slots[: len(self.slots) - len(self.extras)]
        return Program(tuple(arguments), tuple(self.extras), tuple(self.passes), result)
