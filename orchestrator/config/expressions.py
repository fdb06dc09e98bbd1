"""Integer arithmetic and `{name}` templates over a case's `params`. Nothing is executed."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from orchestrator.config import limits
from orchestrator.config.problems import unknown

Params = Mapping[str, int | str]

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def _divide(left: int, right: int) -> int:
    if left % right:
        raise ValueError(f"{left}/{right} is not a whole number; use // to round down")
    return left // right


def _power(base: int, exponent: int) -> int:
    if not 0 <= exponent < 64:
        raise ValueError(f"the exponent {exponent} must be from 0 to 63")
    return int(base**exponent)


OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Div: _divide,
    ast.Pow: _power,
}


def evaluate(text: str, params: Params) -> int:
    """The value of `4096`, `1e6`, `n` or `o*k*j`. Raises ValueError."""
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise ValueError(f"is over the limit of {limits.EXPRESSION_CHARACTERS} characters")
    try:
        return _value(_parse(text), params)
    except SyntaxError:
        raise ValueError(
            f"{text!r} is not a whole number, nor `params` joined by + - * / // % **"
        ) from None
    except ZeroDivisionError:
        raise ValueError(f"{text!r} divides by zero") from None


@lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr:
    try:
        return ast.Constant(int(text))  # Python's grammar has no `010`.
    except ValueError:
        return ast.parse(text.strip(), mode="eval").body


def _value(node: ast.expr, params: Params) -> int:
    match node:
        case ast.Constant(value=bool()):
            raise SyntaxError
        case ast.Constant(value=int(number) | float(number)) if number % 1 == 0:
            result = int(number)
        case ast.Name(id=name):
            if isinstance(value := _lookup(name, params), str):
                raise ValueError(f"the param {name} is {value!r}, not a whole number")
            result = value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            result = -_value(operand, params)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            result = OPERATORS[type(op)](_value(left, params), _value(right, params))
        case _:
            raise SyntaxError
    if abs(result) > limits.INTEGER:
        raise ValueError("is over the limit of 2**62")
    return result


def _lookup(name: str, params: Params) -> int | str:
    if name in params:
        return params[name]
    if params:
        raise ValueError(unknown("param", name, params))
    raise ValueError(f"{name!r} is not a number; to use it as one, define it under `params`")


def fill(template: str, params: Params) -> str:
    """`template` with each `{name}` or `{expression}` replaced by its value."""

    def value(match: re.Match[str]) -> str:
        return str(params[match[1]] if match[1] in params else evaluate(match[1], params))

    return PLACEHOLDER.sub(value, template)


def fill_words(template: str, params: Params) -> str:
    """`template` with only its words filled in, which is the same along a sweep of sizes."""
    words = {name: value for name, value in params.items() if isinstance(value, str)}
    return PLACEHOLDER.sub(lambda match: words.get(match[1], match[0]), template)
