"""What a pass computes at each point: a list of nodes, each a primitive on earlier ones.

A value is held in one of six types (see `held`), and only `cast` and the store round it to a
narrower dtype. The operands of a primitive are all held alike, but for the condition of `where`.

    load (factor)            that factor's element, after its `conj` and `neg`
    constant (words)         an i64, f64 or c128, as in `Number`
    inside (window)          whether the point lies in that window of the pass
    count ()                 the points of this row, as an i64
    cast (x)                 x as the node's dtype, as PyTorch converts: to 16 bits by way of f32,
                             to an integer by truncating and wrapping, from complex by its real part
    add sub mul (x, y)       integers wrap
    div (x, y)               floats and complex
    maximum minimum (x, y)   real; NaN if either is
    lt le (x, y)             real; a bool
    eq ne (x, y)             a bool
    where (c, x, y)          c is a bool
    neg abs conj (x)         the `abs` of a complex number is real
    exp sqrt rsqrt tanh sigmoid silu (x)    floats and complex
    log erf gelu (x)         floats
    sum prod amax amin (x)   over the point's row, and the same at each point of it; NaN spreads
"""

from typing import NamedTuple

REDUCTIONS = ("sum", "prod", "amax", "amin")
COMPARISONS = ("lt", "le", "eq", "ne")
TRANSCENDENTAL = ("exp", "sqrt", "rsqrt", "tanh", "sigmoid", "silu", "log", "erf", "gelu")
LEAVES = ("load", "constant", "inside", "count")
ARITY = {
    **dict.fromkeys(("cast", "neg", "abs", "conj", *TRANSCENDENTAL, *REDUCTIONS), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "maximum", "minimum", *COMPARISONS), 2),
    "where": 3,
}
UNDEFINED = {
    "int": ("div", *TRANSCENDENTAL),
    "float": (),
    "complex": ("maximum", "minimum", "lt", "le", "amax", "amin", "log", "erf", "gelu"),
}
"""The primitives that each kind of held type lacks."""

_HELD = {"f16": "f32", "bf16": "f32", "u8": "i32", "bool": "i32"}


def held(dtype: str) -> str:
    """The type in which values of `dtype` are computed. A bool is 0 or 1."""
    return _HELD.get(dtype, dtype)


class Node(NamedTuple):
    op: str
    dtype: str
    """A dtype that holds the value exactly. For arithmetic it is the type that it is held in."""
    args: tuple[int, ...] = ()

    @property
    def operands(self) -> tuple[int, ...]:
        """The positions of the nodes that it takes."""
        return () if self.op in LEAVES else self.args
