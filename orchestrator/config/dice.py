"""Seeded draws of shapes and layouts that are the same on every Python version."""

from collections.abc import Sequence
from math import log2
from random import Random
from typing import TypeVar

from orchestrator.config.model import Kind, OperandSpec
from runners.ops.layout import Layout

T = TypeVar("T")

TINY_EXTENTS = (2, 3, 5, 7)


class Dice:
    """Built on `Random.random` alone: Python promises that sequence, and no other method's."""

    def __init__(self, *seed: object) -> None:
        self.uniform = Random(repr(seed)).random

    def below(self, count: int) -> int:
        return int(self.uniform() * count)

    def choice(self, items: Sequence[T]) -> T:
        return items[self.below(len(items))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self.uniform())

    def log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.uniform())

    def rank(self, lowest: int, highest: int, elements: float) -> int:
        """Low ranks are the likelier, as in real code. Every axis must have room for two."""
        return max(lowest, min(int(self.log_uniform(lowest, highest + 1)), int(log2(elements))))

    def shape(self, elements: float, rank: int) -> list[int]:
        """About `elements` in all; the extents are odd, powers of two, tiny or of any size."""
        style = self.choice(("odd", "power of two", "tiny", "any"))
        extents = []
        for later in reversed(range(rank)):
            spread, tiny = self.log_uniform(1 / 4, 4), self.choice(TINY_EXTENTS)
            wanted = tiny if style == "tiny" else elements ** (1 / (later + 1)) * spread
            extent = max(2, round(min(wanted, elements / 2**later) if later else elements))
            if style == "odd":
                extent |= 1
            elif style == "power of two":
                extent = 2 ** round(log2(extent))
            extents.append(extent)
            elements = max(elements / extent, 1)
        return self.shuffled(extents)

    def operand(self, shape: Sequence[int], kind: Kind = "contiguous") -> OperandSpec:
        """An operand of `shape`: dense in any axis order, or cut from a larger contiguous one."""
        rank = len(shape)
        order, parent, steps = list(range(rank)), list(shape), [1] * rank
        starts = [0] * rank
        if kind == "permuted":
            order = self._permutation(shape)
        elif kind == "sliced":
            # Cutting only the first axis would leave it contiguous.
            for axis in self.shuffled(range(min(1, rank - 1), rank))[: 1 + self.below(2)]:
                cut = 1 + self.below(max(shape[axis] // 2, 1))
                parent[axis] += cut
                starts[axis] = self.below(cut + 1)
        elif kind == "stepped":
            axis = self.choice((rank - 1, self.below(rank)))
            steps[axis] = self.choice((2, 2, 3, 4))
            parent[axis] *= steps[axis]
        strides = Layout.dense(parent, "f32", order).strides
        return OperandSpec.model_construct(
            shape=list(shape),
            strides=[stride * step for stride, step in zip(strides, steps, strict=True)],
            offset=sum(stride * start for stride, start in zip(strides, starts, strict=True)),
        )

    def _permutation(self, shape: Sequence[int]) -> list[int]:
        """An order of the axes that is not row-major, if there is one."""
        order = self.shuffled(range(len(shape)))
        moved = [axis for axis in order if shape[axis] > 1]
        return order[::-1] if moved == sorted(moved) else order
