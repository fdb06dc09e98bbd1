"""What an entry of the op table holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, signature
from typing import Any, Literal

from runners.ops import bags, elementwise, moves, reads, reductions, writes
from runners.ops.layout import Layout
from runners.ops.program import Program

Arguments = Mapping[str, Any]
Family = Literal["elementwise", "reduction", "bag", "read", "write", "move"]
Role = Literal[
    "data", "operand", "condition", "weights", "index", "indices", "offsets",
    "dim", "dims", "keepdim", "flag", "reduce", "mode", "out",
]  # fmt: skip
"""An `operand` is a tensor or a number. `weights` and `offsets` are tensors that may be None.
`dims` is an int, a list of them, or None for all."""
Picks = Literal["slices", "rows", "elements", "flat", "leading"]
"""What one index stands for: a slice along `dim`, a row, an element of its own line along `dim`,
an element by row-major position, or, with the other `indices`, a point of the leading axes."""

_FAMILIES = {
    "elementwise": elementwise,
    "reduction": reductions,
    "bag": bags,
    "read": reads,
    "write": writes,
    "move": moves,
}


@dataclass(frozen=True)
class Op:
    declaration: Callable[..., Any]
    """Gives the name and the parameters, each annotated with its role and its names in ATen."""
    family: Family
    rule: Callable[..., Any]
    """Checks the inputs. The family's module lowers what it returns."""
    picks: Picks | None
    reduce: Callable[[Arguments], str | None]
    """How a write joins its updates, as a key of `REDUCTIONS`. None overwrites."""
    aten: tuple[str, ...]
    """The ATen operators, or their overloads, that do the same work."""
    precise: bool = False
    """Whether PyTorch sorts the op's updates on a GPU, and so sums them better than atomics do."""

    @property
    def name(self) -> str:
        return self.declaration.__name__

    @cached_property
    def parameters(self) -> Mapping[str, Parameter]:
        return signature(self.declaration).parameters

    @cached_property
    def roles(self) -> dict[str, Role]:
        return {name: p.annotation.__metadata__[0] for name, p in self.parameters.items()}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: p.default for name, p in self.parameters.items() if p.default is not p.empty}

    @property
    def in_place(self) -> bool:
        return "out" not in self.roles.values()

    @property
    def target(self) -> str:
        """The parameter that the op writes."""
        return next(iter(self.having("out") or self.parameters))

    def having(self, *roles: Role) -> list[str]:
        return [name for name, role in self.roles.items() if role in roles]

    def aten_names(self, parameter: str) -> tuple[str, ...]:
        return (parameter, *self.parameters[parameter].annotation.__metadata__[1:])

    def split(self, arguments: Arguments) -> tuple[list[Any], dict[str, Any]]:
        """The arguments as a backend's function takes them: by position, and by name."""
        named = {n: arguments[n] for n, p in self.parameters.items() if p.kind is p.KEYWORD_ONLY}
        return [arguments[name] for name in self.parameters if name not in named], named

    def lower(self, *arguments: Any) -> Program:
        """Takes every argument in order, with a `Layout` or a `Number` for each operand."""
        named = dict(zip(self.parameters, arguments, strict=True))
        joining = (self.reduce(named), self.precise) if self.family == "write" else ()
        lower = _FAMILIES[self.family].lower
        program: Program = lower(self.rule, self._inputs(named), named, *joining)
        return program

    def result(self, arguments: Arguments) -> Layout:
        """The layout of a new result, without the work. The sizes may be PyTorch's symbols."""
        layout: Layout = _FAMILIES[self.family].result(self.rule, self._inputs(arguments))
        return layout

    def _inputs(self, arguments: Arguments) -> dict[str, Any]:
        """The arguments that decide the result's shape and dtype."""
        others = self.having("flag", "reduce", "out")
        return {name: arguments[name] for name in self.parameters if name not in others}
