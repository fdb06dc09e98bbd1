"""Compiles for an H100 without one, and reads the code that comes out."""

import re

import pytest
import torch
from triton.backends.compiler import GPUTarget

from runners.kernels.triton.build import build, numbers_of, slots_of, variant_of
from runners.kernels.triton.plan import schedule
from runners.ops import OPS
from runners.ops.layout import Layout
from tests.triton_ops import fused
from tests.triton_ops.checks import as_if_large
from tests.triton_ops.scenarios import NAMES, scenario

SM_90 = GPUTarget("cuda", 90, 32)
dense = Layout.dense


def compiled(program):
    _, slots, plans = schedule(program)
    return [build(variant_of(plan, slots), SM_90) for plan in plans]


def instructions(kernel, pattern):
    return set(re.findall(rf"\b(?:{pattern})\.global[\w.]*", kernel.asm["ptx"]))


def rows(op, dtype, width):
    source = None if op == "index_select" else dense((50_000, width), dtype)
    return OPS[op].lower(dense((10**6, width), dtype), 0, dense((50_000,), "i64"), source)


@pytest.mark.parametrize("name", NAMES)
def test_every_path_compiles_to_the_parameters_that_a_launch_passes(name):
    program = scenario(name).program
    with as_if_large(name):
        (_, slots, plans), kernels = schedule(program), compiled(program)
    for plan, kernel in zip(plans, kernels, strict=True):
        variant = variant_of(plan, slots)
        declared = re.findall(r"\.param \.[ub](32|64) [^\n]*run_pass_param", kernel.asm["ptx"])
        passed = ["64" if kind[0] == "*" else kind[1:] for kind in variant.parameters]
        assert declared[:-2] == passed  # Triton adds two scratch pointers.
        assert len(passed) == len(slots_of(plan)) + len(numbers_of(plan))
        assert ("__assertfail" in kernel.asm["ptx"]) == plan.indexed.value


@pytest.mark.parametrize(
    "program",
    [
        OPS["mul"].lower(dense((4096, 4096), "bf16"), dense((4096, 4096), "bf16", (1, 0)), None),
        OPS["mul"].lower(dense((4096, 1), "f32"), dense((1, 4096), "f32"), None),
        OPS["mul"].lower(dense((4096, 4097), "f16"), dense((4096, 1), "f16"), None),
        rows("index_select", "bf16", 64),
        rows("index_copy_", "f32", 768),
    ],
    ids=["transposed", "outer", "odd_rows", "narrow_rows", "write_rows"],
)
def test_large_aligned_layouts_are_stored_in_whole_vectors(program):
    (kernel,) = compiled(program)
    assert instructions(kernel, "st") == {"st.global.v4.b32"}


def half(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


@pytest.mark.parametrize(
    "program",
    [
        fused.rope(half(512, 32, 128), half(512, 1, 128), half(512, 1, 128), half(512, 32, 128))[0],
        fused.flip(half(512, 4096), 1, half(512, 4096))[0],
        fused.layer_norm(half(9000, 768), half(768), half(768), half(9000, 768))[0],
    ],
    ids=["rope", "flip", "layer_norm"],
)
def test_windows_reversals_and_rows_move_in_whole_vectors_and_stay_in_registers(program):
    (kernel,) = compiled(program)
    assert instructions(kernel, "ld|st") == {"ld.global.v4.b32", "st.global.v4.b32"}
    assert kernel.metadata.shared == 0


def test_rows_of_a_large_table_are_prefetched_and_added_in_whole_vectors():
    (kernel,) = compiled(rows("index_add_", "f32", 64))
    assert instructions(kernel, "prefetch")
    assert {name[-6:] for name in instructions(kernel, "atom|red")} == {"v4.f32"}


def test_few_half_precision_rows_take_turns_in_whole_vectors_with_no_copy_of_the_table():
    program = rows("index_add_", "bf16", 64)
    assert sum(extra.layout.numel for extra in schedule(program).scratch) < 2 * 50_000 * 64
    *_, follow, lead = compiled(program)
    assert any(name.endswith("v4.f32") for name in instructions(follow, "atom|red"))
    assert instructions(lead, "st|atom|red") == {"st.global.v4.b32"}


@pytest.mark.parametrize(("dtype", "whole"), [("c64", "v2.b32"), ("c128", "v2.b64")])
@pytest.mark.parametrize(("count", "width"), [(2, 1), (10**5, 1), (3, 3), (10**4, 64)])
def test_a_complex_number_is_written_by_one_instruction(dtype, whole, count, width):
    table = dense((9, width), dtype)._replace(aligned=dtype == "c128")
    program = OPS["index_copy_"].lower(
        table, 0, dense((count,), "i32"), dense((count, width), dtype)
    )
    (kernel,) = compiled(program)
    assert instructions(kernel, "st") == {f"st.global.{whole}"}


def test_threads_lie_along_the_rows_when_the_compiler_cannot_tell_they_are_contiguous():
    (plan,) = schedule(program := rows("index_select", "c64", 64)).plans
    ir = compiled(program)[0].asm["ttgir"]
    layout = re.search(r"tt\.store .*(#blocked\d*)>", ir)[1]
    threads = re.search(rf"{layout} = .*threadsPerWarp = \[(.*?)\]", ir)[1].split(", ")
    assert threads[plan.dimensions[-1].place.value] == "32"
