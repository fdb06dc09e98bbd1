"""Each op's function in a shared library, as C declares it and as Rust's wrapper defines it."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from runners.ops import OPS, Op
from runners.ops.layout import DTYPES
from runners.ops.op import Role


class Spelling(NamedTuple):
    """A parameter's declaration in each language, and the Rust value that it stands for."""

    c: str
    rust: str
    value: str


_TENSOR = Spelling("const DLTensor *{0}", "{0}: &Tensor", "std::slice::from_ref({0})")
_SPELLINGS: dict[Role, Spelling] = {
    "data": _TENSOR,
    "index": _TENSOR,
    "out": _TENSOR,
    "indices": Spelling(
        "const DLTensor *{0}, int64_t count",
        "{0}: *const Tensor, count: usize",
        "std::slice::from_raw_parts({0}, count)",
    ),
    "dim": Spelling("int64_t {0}", "{0}: usize", "{0}"),
    "flag": Spelling("int64_t {0}", "{0}: i64", "{0} != 0"),
    "reduce": Spelling("const char *{0}", "{0}: *const std::ffi::c_char", "text({0})"),
}
_RUST_TYPES = {"c64": "Complex32", "c128": "Complex64"}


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
    return {f"{prefix}{op.name}": op for op in OPS.values() for prefix in ("plan_", "")}


def instances(name: str) -> Iterator[str]:
    """For each dtype, a line of the wrapper that calls a Rust function. Not all need compile."""
    op = function_names()[name]
    tensors = op.having("data", "index", "indices", "out")
    positions = ("i64", "i32") if op.having("index", "indices") else ("",)
    for dtype, position in product(sorted(DTYPES, key=lambda name: name != "f64"), positions):
        types = {
            parameter: position if op.roles[parameter] in ("index", "indices") else dtype
            for parameter in tensors
        }
        tests, layouts, views = [], {}, {}
        for at, (parameter, kind) in enumerate(types.items()):
            typed = f"::<{_RUST_TYPES.get(kind, kind)}>({at})"
            several = op.roles[parameter] == "indices"
            view = "view_mut" if parameter == op.target else "view"
            tests.append(f"t.holds{typed}")
            layouts[parameter] = f"&t.layouts{typed}" if several else f"t.layout{typed}"
            views[parameter] = f"&t.views{typed}" if several else f"t.{view}{typed}"
        given = views if name == op.name else layouts
        call = f"kernels::{name}({', '.join(given.get(each, each) for each in op.parameters)})"
        if name == op.name:
            body = f"return kernel(move |t| {call});"
        else:
            body = (
                f"let mut run = {call}; return kernel(move |t| run({', '.join(views.values())}));"
            )
        yield f"if {' && '.join(tests)} {{ {body} }}"


def wrapper(lines: dict[str, list[str]]) -> list[str]:
    """The source that exports a Rust file's functions, given the `instances` of each."""
    source = ["#![allow(warnings)]", "use stridebench::{abi::*, *};"]
    for op in dict.fromkeys(map(function_names().__getitem__, lines)):
        values = {name: _SPELLINGS[role].value.format(name) for name, role in op.roles.items()}
        tensors = op.having("data", "index", "indices", "out")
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
            *lines.get(f"plan_{op.name}", ()),
            *lines.get(op.name, ()),
            f'unsupported("`{op.name}` does not take these dtypes") }}) }}',
        ]
    return source


def _declared(op: Op, language: str) -> str:
    spellings = (getattr(_SPELLINGS[role], language) for role in op.roles.values())
    return ", ".join(map(str.format, spellings, op.roles))
