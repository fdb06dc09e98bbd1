"""Every op: its parameters and how it lowers to a program. Nothing here imports torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from runners.ops import mul, reads, writes
from runners.ops.rules import OperandError
from runners.program import Program

__all__ = ["KEYWORD_ONLY", "OPS", "Op", "OperandError"]

KEYWORD_ONLY = ("out", "include_self")
"""The parameters that a backend's functions take only by name."""


@dataclass(frozen=True)
class Op:
    name: str
    parameters: tuple[str, ...]
    """In call order, with `out` last unless the op is in place."""
    lower: Callable[..., Program]
    """Takes the arguments in that order, with a `Layout` for each tensor."""
    defaults: Mapping[str, bool] = field(default_factory=dict)

    @property
    def in_place(self) -> bool:
        return self.name.endswith("_")


def _twins(name: str, parameters: tuple[str, ...], rule: writes.Rule, **defaults: bool) -> list[Op]:
    return [
        Op(f"{name}_", parameters, partial(writes.lower_in_place, rule), defaults),
        Op(name, (*parameters, "out"), partial(writes.lower_out_of_place, rule), defaults),
    ]


_ALONG_DIM = ("input", "dim", "index", "source")

OPS = {
    op.name: op
    for op in (
        Op("mul", ("lhs", "rhs", "out"), mul.lower_mul),
        Op("index_select", ("input", "dim", "index", "out"), reads.lower_index_select),
        Op("gather", ("input", "dim", "index", "out"), reads.lower_gather),
        Op("take", ("input", "index", "out"), reads.lower_take),
        Op("embedding", ("input", "index", "out"), reads.lower_embedding),
        Op("index", ("input", "indices", "out"), reads.lower_index),
        *_twins("index_copy", _ALONG_DIM, writes.index_copy),
        *_twins("index_add", _ALONG_DIM, writes.index_add),
        *_twins(
            "index_put",
            ("input", "indices", "source", "accumulate"),
            writes.index_put,
            accumulate=False,
        ),
        *_twins("scatter", _ALONG_DIM, writes.scatter),
        *_twins("scatter_add", _ALONG_DIM, writes.scatter_add),
        *_twins(
            "scatter_reduce",
            (*_ALONG_DIM, "reduce", "include_self"),
            writes.scatter_reduce,
            include_self=True,
        ),
    )
}
