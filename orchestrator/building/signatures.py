"""Each op's function in a shared library, as C declares it and as Rust's wrapper defines it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

from runners.ops import OPS, Op, OperandError
from runners.ops.expression import held
from runners.ops.layout import DTYPES, Layout
from runners.ops.op import Role


class Spelling(NamedTuple):
    """A parameter's declaration in each language, and the Rust value that it stands for."""

    c: str
    rust: str
    value: str


_TENSOR = Spelling("const DLTensor *{0}", "{0}: &Tensor", "std::slice::from_ref({0})")
_OPTIONAL = Spelling(
    "const DLTensor *{0}", "{0}: Option<&Tensor>", "{0}.map_or(&[], std::slice::from_ref)"
)
_FLAG = Spelling("int64_t {0}", "{0}: i64", "{0} != 0")
_TEXT = Spelling("const char *{0}", "{0}: *const std::ffi::c_char", "text({0})")
_SPELLINGS: dict[Role, Spelling] = {
    **dict.fromkeys(("data", "operand", "condition", "index", "out"), _TENSOR),
    "offsets": _OPTIONAL,
    "weights": _OPTIONAL,
    "indices": Spelling(
        "const DLTensor *{0}, int64_t count",
        "{0}: *const Tensor, count: usize",
        "std::slice::from_raw_parts({0}, count)",
    ),
    "dim": Spelling("int64_t {0}", "{0}: usize", "{0}"),
    "dims": Spelling(
        "const int64_t *{0}, int64_t count", "{0}: *const usize, count: usize", "axes({0}, count)"
    ),
    "flag": _FLAG,
    "keepdim": _FLAG,
    "reduce": _TEXT,
    "mode": _TEXT,
}
_POSITIONS: tuple[Role, ...] = ("index", "indices", "offsets")
_TENSORS: tuple[Role, ...] = ("data", "operand", "condition", "weights", "out", *_POSITIONS)
_RUST_TYPES = {"c64": "Complex32", "c128": "Complex64"}
_DTYPES = sorted(DTYPES, key=lambda name: name != "f64")


def header() -> str:
    """`stridebench.h`, with a prototype for each op."""
    prototypes = (
        f"SB_EXPORT int sb_{prefix}{op.name}(SbCall *call, {_declared(op, 'c')});\n"
        for op, prefix in product(OPS.values(), ("", "plan_"))
    )
    start, guard, _ = Path(__file__).with_name("stridebench.h").read_text().rpartition("#endif")
    return f"{start}{''.join(prototypes)}\n{guard}\n"


def function_names() -> dict[str, Op]:
    """What a Rust file may define. Where it has both, the planning function is used."""
    names = {f"{prefix}{op.name}": op for op in OPS.values() for prefix in ("plan_", "")}
    return {"r#where" if name == "where" else name: op for name, op in names.items()}


def _typings(op: Op) -> Iterator[dict[str, str]]:
    """The dtypes that its tensors may have together."""
    if op.picks:
        for dtype, position in product(_DTYPES, ("i64", "i32")):
            roles = ((name, op.roles[name]) for name in op.having(*_TENSORS))
            yield {name: position if role in _POSITIONS else dtype for name, role in roles}
        return
    inputs = op.having("data", "operand")
    for dtypes in product(_DTYPES, repeat=len(inputs)):
        types = dict.fromkeys(op.having("condition"), "bool") | dict(
            zip(inputs, dtypes, strict=True)
        )
        layouts = {name: Layout.dense((2,), dtype) for name, dtype in types.items()}
        results = _DTYPES if op.name == "copy" else []
        with suppress(OperandError):
            results = results or [op.result(op.defaults | layouts).dtype]
        if len(dtypes) == 2 and dtypes[1] == held(dtypes[0]) == "f32":  # a number is an f32
            results = list(dict.fromkeys([*results, dtypes[0]]))
        if op.in_place and results:
            yield types
        else:
            yield from (types | {"out": dtype} for dtype in results)


def instances(name: str) -> Iterator[str]:
    """For each typing, a line of the wrapper that calls a Rust function. Not all need compile."""
    op = function_names()[name]
    for types in _typings(op):
        tests, layouts, views = [], {}, {}
        for at, (parameter, kind) in enumerate(types.items()):
            typed = f"::<{_RUST_TYPES.get(kind, kind)}>({at})"
            view = "view_mut" if parameter == op.target else "view"
            form = "t.optional_{}" if _SPELLINGS[op.roles[parameter]] is _OPTIONAL else "t.{}"
            form = "&t.{}s" if op.roles[parameter] == "indices" else form
            tests.append(f"t.holds{typed}")
            layouts[parameter] = form.format("layout") + typed
            views[parameter] = form.format(view) + typed
        plans = name.startswith("plan_")
        given = layouts if plans else views
        call = f"kernels::{name}({', '.join(given.get(each, each) for each in op.parameters)})"
        if not plans:
            body = f"return kernel(move |t| {call});"
        else:
            body = (
                f"let mut run = {call}; return kernel(move |t| run({', '.join(views.values())}));"
            )
        yield f"if {' && '.join(tests)} {{ {body} }}"


def wrapper(lines: dict[str, list[str]]) -> list[str]:
    """The source that exports a Rust file's functions, given the `instances` of each."""
    source = ["#![allow(warnings)]", "use stridebench::{abi::*, *};"]
    names = function_names()
    for op in dict.fromkeys(map(names.__getitem__, lines)):
        values = {name: _SPELLINGS[role].value.format(name) for name, role in op.roles.items()}
        tensors = op.having(*_TENSORS)
        operands = f"&[{', '.join(values[name] for name in tensors)}]"
        start = (
            '#[unsafe(no_mangle)] pub unsafe extern "C" fn sb_{}'
            f"{op.name}(call: &mut Call, {_declared(op, 'rust')}) -> i32 {{{{"
        )
        source += [
            f"{start.format('')} run(call, {operands}, {tensors.index(op.target)}) }}",
            start.format("plan_"),
            *(f"let {name} = {values[name]};" for name in op.parameters if name not in tensors),
            f"plan(call, {operands}, |t| {{",
            *(line for name, each in names.items() if each is op for line in lines.get(name, ())),
            f'unsupported("`{op.name}` does not take these dtypes") }}) }}',
        ]
    return source


def _declared(op: Op, language: str) -> str:
    spellings = (getattr(_SPELLINGS[role], language) for role in op.roles.values())
    return ", ".join(map(str.format, spellings, op.roles))
