"""The elementwise ops. Each one's rule types the operands, and says what is computed of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from runners.ops.expression import held
from runners.ops.formula import Formula
from runners.ops.layout import DTYPES, Layout, Number, Shape
from runners.ops.program import Program
from runners.ops.promotion import REAL_OF, can_hold, is_exact, promoted
from runners.ops.rules import Builder, OperandError, broadcast, strides_over

Operands = Mapping[str, Layout | Number]


class Computation(NamedTuple):
    dtype: str
    """The result's."""
    takes: Sequence[str]
    """The dtype to which each operand is cast first."""
    value: Callable[..., int]
    """Takes a `Formula` and the operands' nodes."""


Rule = Callable[[Operands], Computation]


def arithmetic(primitive: str, refuses: str = "", floats: bool = False) -> Rule:
    """One primitive. `refuses` lists kinds of dtype; with `floats`, integers become f32."""

    def rule(operands: Operands) -> Computation:
        dtype = _common(primitive, operands, refuses)
        dtype = "f32" if floats and is_exact(dtype) else dtype
        # As in PyTorch, a number keeps its range and digits beside 16-bit floats.
        single = dtype if is_exact(dtype) else held(dtype)
        takes = [dtype if _shape(operand) else single for operand in operands.values()]
        result = REAL_OF.get(dtype, dtype) if primitive == "abs" else dtype
        return Computation(result, takes, lambda formula, *x: formula.apply(primitive, *x))

    return rule


def comparison(primitive: str, swapped: bool = False) -> Rule:
    def rule(operands: Operands) -> Computation:
        dtype = _common("an order", operands, "complex" if primitive in ("lt", "le") else "")
        order = -1 if swapped else 1
        return Computation("bool", [dtype] * 2, lambda f, *x: f.apply(primitive, *x[::order]))

    return rule


def rectified(operands: Operands) -> Computation:
    dtype = _common("relu", operands, "bool complex")
    return Computation(dtype, [dtype], lambda f, x: f.apply("maximum", x, f.number(0, dtype)))


def chosen(operands: Operands) -> Computation:
    (name, condition), *values = operands.items()
    if condition.dtype != "bool":
        raise OperandError(name, f"dtype {condition.dtype} is not bool; compare it with 0")
    dtype = _common("where", dict(values))
    return Computation(dtype, ["bool", dtype, dtype], lambda f, *x: f.apply("where", *x))


def copied(operands: Operands) -> Computation:
    (dtype,) = (operand.dtype for operand in operands.values())
    return Computation(dtype, [dtype], lambda _, x: x)


def result(rule: Rule, operands: Operands) -> Layout:
    shape = _broadcast(operands)
    rank = len(shape)
    # As in PyTorch, a new result keeps the axis order of an operand that is not broadcast.
    strides = (strides_over(x, rank) for x in operands.values() if isinstance(x, Layout))
    full = [s for s in strides if _fills(s, shape) and rule is not copied]
    order = sorted(range(rank), key=lambda axis: -abs(full[0][axis])) if full else None
    return Layout.dense(shape, rule(operands).dtype, order)


def lower(rule: Rule, operands: Operands, named: Mapping[str, Any]) -> Program:
    computation, new = rule(operands), result(rule, operands)
    build, name = Builder(*operands.values()), "out" if "out" in named else next(iter(operands))
    if (target := named[name]) is not None:
        if rule is copied and broadcast("input", new.shape, name, target.shape) == target.shape:
            new = target
        if not can_hold(target.dtype, new.dtype):
            reason = f"dtype {target.dtype} cannot hold a result of {new.dtype}; convert it"
            raise OperandError(name, reason)
    if name == "out":
        slot = build.output(target, new._replace(dtype=(target or new).dtype))
    elif target.shape == new.shape:
        slot = build.writable(name, 0)
    else:
        raise OperandError(name, f"shape {target.shape} is not the result's shape {new.shape}")
    formula, rank, slots = Formula(), len(new.shape), iter(range(len(operands)))
    values = [
        formula.number(operand, dtype)
        if isinstance(operand, Number)
        else formula.cast(build.load(formula, build.whole(next(slots), rank)), dtype)
        for operand, dtype in zip(operands.values(), computation.takes, strict=True)
    ]
    value, stored = computation.value(formula, *values), build.slots[slot].dtype
    if rule is copied or stored != computation.dtype:
        value = formula.cast(formula.cast(value, computation.dtype), stored)
    build.compute(new.shape, build.whole(slot, rank), formula, value)
    return build.program(slot)


def _common(what: str, operands: Operands, refuses: str = "") -> str:
    for name, operand in operands.items():
        if DTYPES[operand.dtype].kind in refuses.split():
            raise OperandError(name, f"{what} is not defined for {operand.dtype}; convert it")
    if (dtype := promoted(operands.values())) not in DTYPES:
        raise OperandError(name, f"would make the result {dtype}; convert the f16 operand to f32")
    return dtype


def _shape(operand: Layout | Number) -> Shape:
    return operand.shape if isinstance(operand, Layout) else ()


def _broadcast(operands: Operands) -> Shape:
    shape: Shape = ()
    names: list[str] = []
    for name, operand in operands.items():
        shape = broadcast(name, _shape(operand), " and ".join(names), shape)
        names.append(name)
    return shape


def _fills(strides: Shape, shape: Shape) -> bool:
    return all(stride or extent == 1 for stride, extent in zip(strides, shape, strict=True))
