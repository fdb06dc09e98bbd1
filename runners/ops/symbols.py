"""Integers that record what is done with them, so that one lowering serves many sizes.

Code that runs on a tape's symbols leaves its arithmetic on the tape, and the outcome of each
comparison as a guard. For any other inputs that pass the guards, that code would take the same
path, and the steps give its numbers. A symbol is no `int`, so Python can learn its value only by
asking, and whatever asks (an index, a hash, `gcd`) leaves a guard that it has this very value.
"""

import operator
from collections.abc import Callable
from math import inf
from typing import Any, cast

Step = tuple[str, int, int]
"""An operator and the positions of two earlier steps; or `input` and its position among the
inputs; or `constant` and its value. A comparison is a guard: it must hold."""

_LIMIT = 2**63
"""A replay computes in 64 bits, and fails like a guard where they overflow."""


class Tape:
    def __init__(self) -> None:
        self._positions: dict[Step, int] = {}
        self._pinned: set[int] = set()
        self._inputs = 0
        self.sizes: set[int] = set()
        """The steps that are inputs which cannot be negative."""

    @property
    def steps(self) -> list[Step]:
        return list(self._positions)

    def input(self, value: int) -> int:
        """The next input, a size or stride. 0 and 1 are special to all rules, and are pinned."""
        symbol = cast(Symbol, self.word(value))
        self.sizes.add(symbol.step)
        return self.pin(symbol) if value < 2 else cast(int, symbol)

    def word(self, value: int) -> int:
        """The next input, which may be any 64 bits."""
        self._inputs += 1
        return cast(int, Symbol(self, self._record(("input", self._inputs - 1, 0)), value))

    def pin(self, symbol: "Symbol") -> int:
        """The symbol's value, which every replay must now share."""
        self.compare("eq", symbol, symbol.value)
        return symbol.value

    def apply(self, name: str, a: Any, b: Any) -> Any:
        a, b = self._known(a), self._known(b)
        function = _OPERATORS[name]
        value = function(_value(a), _value(b))
        if not (isinstance(a, Symbol) or isinstance(b, Symbol)):
            return value
        if not all(map(_fits, (a, b, value))) or (name == "lshift" and _value(b) >= 64):
            return function(*(self.pin(x) if isinstance(x, Symbol) else x for x in (a, b)))
        if name in ("add", "mul") and not isinstance(a, Symbol):
            a, b = b, a
        if not isinstance(b, Symbol):
            if b == _NEUTRAL.get(name):
                return a
            if (name, b) in (("mul", 0), ("mod", 1)):
                return 0
        return Symbol(self, self._record((name, self._position(a), self._position(b))), value)

    def compare(self, name: str, a: Any, b: Any) -> bool:
        a, b = self._known(a), self._known(b)
        holds: bool = _OPERATORS[name](_value(a), _value(b))
        symbols = [x for x in (a, b) if isinstance(x, Symbol)]
        if not symbols or any(x in (inf, -inf) for x in map(_value, (a, b))):
            return holds
        if not (_fits(a) and _fits(b)):
            self.pin(symbols[0])
        elif (left := self._position(a)) != (right := self._position(b)):
            self._record((name, left, right) if holds else (_CONTRARY[name], right, left))
            if holds and name == "eq" and len(symbols) == 1:
                self._pinned.add(symbols[0].step)
        return holds

    def _known(self, number: Any) -> Any:
        if isinstance(number, Symbol) and number.tape is not self:
            raise ValueError("a symbol has outlived its tape")
        return (
            number.value if isinstance(number, Symbol) and number.step in self._pinned else number
        )

    def _position(self, number: Any) -> int:
        if isinstance(number, Symbol):
            return number.step
        return self._record(("constant", int(number), 0))

    def _record(self, step: Step) -> int:
        return self._positions.setdefault(step, len(self._positions))


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "lshift", "eq", "lt", "le")
} | {"bit_length": lambda a, _: a.bit_length()}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1, "lshift": 0}
_CONTRARY = {"eq": "ne", "lt": "le", "le": "lt"}
"""What holds, with the operands swapped, when a comparison does not."""


def _value(number: Any) -> Any:
    return number.value if isinstance(number, Symbol) else number


def _fits(number: Any) -> bool:
    return isinstance(value := _value(number), int) and -_LIMIT <= value < _LIMIT


def _methods(record: Callable[[Tape, str, Any, Any], Any], name: str) -> tuple[Any, Any]:
    """A symbol's method for an operator, and its reflection."""

    def method(swapped: bool) -> Callable[["Symbol", Any], Any]:
        def run(self: "Symbol", other: Any) -> Any:
            if not isinstance(other, Symbol | int | float):
                return NotImplemented
            return record(self.tape, name, *((other, self) if swapped else (self, other)))

        return run

    return method(False), method(True)


class Symbol:
    """The result of one step of a tape, with the value that it has while that is recorded."""

    __slots__ = ("step", "tape", "value")

    def __init__(self, tape: Tape, step: int, value: int) -> None:
        self.tape, self.step, self.value = tape, step, value

    __add__, __radd__ = _methods(Tape.apply, "add")
    __sub__, __rsub__ = _methods(Tape.apply, "sub")
    __mul__, __rmul__ = _methods(Tape.apply, "mul")
    __floordiv__, __rfloordiv__ = _methods(Tape.apply, "floordiv")
    __mod__, __rmod__ = _methods(Tape.apply, "mod")
    __lshift__, __rlshift__ = _methods(Tape.apply, "lshift")
    __lt__, __gt__ = _methods(Tape.compare, "lt")
    __le__, __ge__ = _methods(Tape.compare, "le")
    __eq__ = _methods(Tape.compare, "eq")[0]

    def __neg__(self) -> Any:
        return self.tape.apply("sub", 0, self)

    def __abs__(self) -> Any:
        return self if self.step in self.tape.sizes or self >= 0 else -self

    def bit_length(self) -> Any:
        return self.tape.apply("bit_length", self, self)

    def __bool__(self) -> bool:
        return not self.tape.compare("eq", self, 0)

    def __index__(self) -> int:
        return self.tape.pin(self)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))


def evaluated(value: Any, number: Callable[[Symbol], int] = int) -> Any:
    """Nested tuples and lists, with a number for each symbol. The default pins them."""
    if isinstance(value, Symbol):
        return number(value)
    if not isinstance(value, tuple | list):
        return value
    items = [evaluated(item, number) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
