"""Compiles the kernel for a plan. Given a target, this needs no GPU."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.compiler import ASTSource

from runners.kernels.triton.kernel import run_pass
from runners.kernels.triton.locality import VECTOR_BYTES, alignment
from runners.kernels.triton.parameters import Divisor, Plan
from runners.ops.layout import DTYPES, Layout

Path = tuple[int, ...]

_POINTERS = {
    "f16": "*fp16",
    "bf16": "*bf16",
    "f32": "*fp32",
    "f64": "*fp64",
    "c64": "*fp32",
    "c128": "*fp64",
    "i32": "*i32",
    "i64": "*i64",
    "u8": "*u8",
    "bool": "*u8",
}
# Numbers whose alignment changes no access, and so should not cost a compilation.
_UNALIGNED = {"tiles", "magic", "shift", "high", "span", "bits", "seats", "last", "onward"}


class Variant(NamedTuple):
    """All that the compiler is told. Plans with equal variants share a kernel."""

    pointers: tuple[str, ...]
    types: tuple[Any, ...]
    """The plan, with each leaf replaced by its type."""
    constants: tuple[tuple[Path, object], ...]
    alignments: tuple[tuple[Path, int], ...]
    warps: int

    @property
    def parameters(self) -> list[str]:
        """The types of the compiled kernel's parameters: the pointers, then `numbers_of` a plan."""
        return [*self.pointers, *(t for _, _, t in _leaves(self.types, ()) if t != "constexpr")]


def variant_of(plan: Plan, slots: Sequence[Layout]) -> Variant:
    vector, used = plan.vector.value, slots_of(plan)
    slots = [slots[slot] for slot in used]
    constants = []
    alignments: list[tuple[Path, int]] = []
    for slot, layout in enumerate(slots):
        # Every tensor is aligned to its element, which keeps a complex number in one piece.
        known = VECTOR_BYTES if layout.aligned and vector > 1 else DTYPES[layout.dtype].size
        alignments.append(((0, slot), known))
    for path, names, leaf in _leaves(plan, (1,)):
        if names[-1] == "slot":
            constants.append((path, used.index(leaf.value)))
        elif isinstance(leaf, tl.constexpr):
            constants.append((path, leaf.value))
        elif names[-1] == "points":
            alignments.append((path, plan.dimensions[path[2]].grain.value))
        elif names[-1] not in _UNALIGNED and not _walks_an_index(names):
            alignments.append((path, alignment(leaf, vector)))
    pointers = tuple(_POINTERS[layout.dtype] for layout in slots)
    types = _types(plan, "", plan.wide.value)
    return Variant(pointers, types, tuple(constants), tuple(alignments), plan.warps.value)


def slots_of(plan: Plan) -> list[int]:
    """The slots that its kernel is given. They are numbered anew, so programs share kernels."""
    return [*{leaf.value: None for _, names, leaf in _leaves(plan, ()) if names[-1] == "slot"}]


def numbers_of(plan: Plan) -> tuple[int, ...]:
    return tuple(leaf for _, _, leaf in _leaves(plan, ()) if not isinstance(leaf, tl.constexpr))


def build(variant: Variant, target: object = None) -> Any:
    """Triton's compiled kernel, for the current device unless a target is given."""
    source = ASTSource(
        run_pass,
        {"pointers": variant.pointers, "plan": variant.types},
        dict(variant.constants),
        {path: [["tt.divisibility", multiple]] for path, multiple in variant.alignments},
    )
    options = {
        "num_warps": variant.warps,
        # Each node rounds as it would alone, and subnormal numbers are kept.
        "enable_fp_fusion": False,
        "enable_reflect_ftz": False,
        # Without `debug` Triton drops assertions. Its overflow checks would come with them, but
        # offsets are summed modulo 2^32 on purpose.
        "debug": True,
        "sanitize_overflow": False,
    }
    return triton.compile(source, target, options)


def _fields(node: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    return zip(getattr(node, "_fields", [""] * len(node)), node, strict=True)


def _leaves(
    node: tuple[Any, ...], path: Path, names: tuple[str, ...] = ()
) -> Iterator[tuple[Path, tuple[str, ...], Any]]:
    for i, (name, child) in enumerate(_fields(node)):
        if isinstance(child, tuple):
            yield from _leaves(child, (*path, i), (*names, name))
        else:
            yield (*path, i), (*names, name), child


def _walks_an_index(names: tuple[str, ...]) -> bool:
    return "updates" in names or "segments" in names or ("indices" in names and "walk" in names)


def _types(node: Any, name: str, wide: bool) -> Any:
    if isinstance(node, tuple):
        children = [_types(child, field, wide) for field, child in _fields(node)]
        return type(node)(*children) if hasattr(node, "_fields") else tuple(children)
    if isinstance(node, tl.constexpr):
        return "constexpr"
    if name in Divisor._fields:
        return "u32"
    return "i64" if name == "bits" or (wide and name not in ("points", "tiles")) else "i32"
