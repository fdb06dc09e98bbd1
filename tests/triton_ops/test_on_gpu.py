import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from math import inf, nan
from pathlib import Path

import pytest
import torch

from runners import triton_ops
from runners.worker.timing import gpu as gpu_timing
from tests.triton_ops import checks, fused, scenarios

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def whole_numbers(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape, device="cuda", dtype=torch.int8).to(dtype)


def indices(high, *shape):
    return torch.randint(high, shape, device="cuda")


@pytest.mark.parametrize("name", scenarios.NAMES)
def test_every_path_of_the_kernel(name):
    checks.check(name, "cuda")


@pytest.mark.parametrize("seed", range(120))
def test_a_random_pass(seed):
    checks.check_drawn(seed, [3000, 60_000, 10**6][seed % 3], "cuda")


@pytest.mark.parametrize("op", ["index_select", "index_add_"])
def test_a_bad_index_is_a_device_side_assertion(op):
    # An assertion ends the CUDA context, so it needs a process of its own.
    code = f"from tests.triton_ops.checks import misuse; misuse({op!r}, 30, 'cuda')"
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert "index out of range" in done.stderr
    assert "device-side assert" in done.stderr


def test_a_call_can_be_captured_in_a_graph_and_so_never_synchronises():
    table, index, source = whole_numbers(50, 64), indices(50, 90), whole_numbers(90, 64)
    expected = table.index_add(0, index, source * 2)
    triton_ops.index_add_(table, 0, index, source)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        triton_ops.index_add_(table, 0, index, source)
    graph.replay()
    assert torch.equal(table, expected)


@pytest.mark.parametrize("rows", [50, 2**16])
def test_a_first_call_can_be_captured_too(rows):
    # The graph that it is made in never runs, and so fills nothing.
    table, source = (whole_numbers(n, 1, 72, dtype=torch.half) for n in (rows, 90))
    index = indices(50, 90, 1, 1).expand(source.shape)
    for reduce in ("sum", "mean"):
        arguments = 0, index, source, reduce
        for graph in (torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()):
            with torch.cuda.graph(graph):
                found = triton_ops.scatter_reduce(table, *arguments, include_self=False)
        expected = table.scatter_reduce(*arguments, include_self=False)
        assert torch.equal(
            triton_ops.scatter_reduce(table, *arguments, include_self=False), expected
        )
        for _ in range(2):
            graph.replay()
            assert torch.equal(found, expected)


def test_a_call_follows_its_threads_stream():
    x, out = whole_numbers(999), torch.zeros(999, device="cuda")
    triton_ops.mul(x, x, out=out)
    with ThreadPoolExecutor(1) as fresh:
        fresh.submit(triton_ops.mul, x, x, out=out.zero_()).result()
    assert torch.equal(out, x * x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**7)
        assert triton_ops.mul(x.fill_(3), x, out=out).eq(9).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod"])
@pytest.mark.parametrize(
    ("rows", "width"), [(9, 1), (300, 40), (2**22, 1), (2**16, 64), (2**17, 13)]
)
def test_half_precision_rounds_once(dtype, reduce, rows, width):
    torch.manual_seed(0)
    index = torch.cat([indices(rows, 3000), indices(5, 3000)])[:, None].expand(6000, width)
    table, source = (1 + torch.randn(n, width, device="cuda") / 99 for n in (rows, 6000))
    table, source = table.to(dtype), source.to(dtype)
    exact = table.double().scatter_reduce(0, index, source.double(), reduce)
    found = triton_ops.scatter_reduce_(table, 0, index, source, reduce)
    assert ((found - exact).abs() <= 0.52 * torch.finfo(dtype).eps * exact.abs()).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("rows", "width"), [(9, 1), (300, 64), (2**16, 64)])
def test_special_values_are_summed_as_pytorchs_sort_sums_them(dtype, rows, width):
    least = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    pairs = [(-0.0, -0.0), (-0.0, 0.0), (least, 0.0), (least, least), (-least, 3 * least)]
    pairs += [(1, inf), (-inf, inf), (1, nan)]
    starts, addends = torch.tensor(pairs, dtype=torch.float64, device="cuda").T[:, :, None]
    table = torch.full((rows, width), -0.0, dtype=dtype, device="cuda")
    table[:8] = starts
    expected = table.clone()
    expected[:8] = starts + 600 * addends
    index = torch.arange(8 * 600, device="cuda") % 8
    source = addends[index].repeat(1, width).to(dtype)
    found = triton_ops.index_put_(table, [index - rows], source, True)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(found.signbit() & (found == 0), expected.signbit() & (expected == 0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_the_largest_update_of_a_slot_may_be_minus_zero_or_a_nan(dtype):
    source = torch.tensor([-1, -0.0, -2, nan, 5, -nan, 5], dtype=dtype, device="cuda")
    index, start = torch.tensor([0, 0, 0, 1, 1, 2, 2], device="cuda"), source.new_full((3,), -9)
    for sign, reduce in ((1, "amax"), (-1, "amin")):
        found = triton_ops.scatter_reduce_(start * sign, 0, index, source * sign, reduce)
        assert found[0] == 0
        assert found[1:].isnan().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("op", ["exp", "sigmoid", "silu", "gelu"])
def test_quick_maths_is_right_for_every_16_bit_number(dtype, op):
    x = torch.arange(-(2**15), 2**15, device="cuda").short().view(dtype)
    function = getattr(torch, op, None) or getattr(torch.nn.functional, op)
    found, theirs, info = getattr(triton_ops, op)(x), function(x), torch.finfo(dtype)
    wide = x.double()
    exact = wide * torch.special.ndtr(wide) if op == "gelu" else function(wide)
    allowed = torch.maximum(
        0.52 * info.eps * exact.abs().clamp(min=info.tiny), (theirs - exact).abs()
    )
    same = (found == theirs) | (found.isnan() & theirs.isnan())
    assert (same | ((found - exact).abs() <= allowed)).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "shape", [(900, 49), (70, 768), (9, 5120), (3, 32768), (150, 50257), (2, 10**5)]
)
def test_softmax_and_layer_norm_of_any_length(dtype, shape):
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(s, device="cuda").to(dtype) for s in (shape, shape[1], shape[1]))
    normed = torch.nn.functional.layer_norm(x.double(), shape[1:], weight.double(), bias.double())
    for (program, tensors), exact, floor in (
        (fused.softmax(x, 1, torch.empty_like(x)), x.double().softmax(1), 0),
        (fused.layer_norm(x, weight, bias, torch.empty_like(x)), normed, 1e-5),
    ):
        found = triton_ops.KERNELS.bind(program)(*tensors).double()
        torch.testing.assert_close(found, exact, rtol=max(torch.finfo(dtype).eps, 2e-6), atol=floor)


@pytest.mark.parametrize("shape", [(2**24,), (10**6, 3), (5000, 3000), (300, 64, 49)])
def test_a_sum_is_repeatable_and_as_accurate_as_pytorchs(shape):
    torch.manual_seed(0)
    x, dims = torch.rand(shape, device="cuda"), [*range(0, len(shape), 2)]
    found, exact = triton_ops.sum(x, dims), x.double().sum(dims)
    assert all(torch.equal(triton_ops.sum(x, dims), found) for _ in range(5))
    error, theirs = (((y - exact) / exact).square().mean().sqrt() for y in (found, x.sum(dims)))
    assert error <= max(1.25 * theirs, torch.finfo(x.dtype).eps / 2)


def test_a_row_of_more_than_two_to_the_31_elements():
    flags = torch.zeros(2**31 + 5, dtype=torch.bool, device="cuda")
    flags[:: 2**20], flags[-1] = True, True
    assert triton_ops.sum(flags, None) == 2**11 + 2


def test_few_updates_of_a_huge_table_take_little_memory():
    table = torch.zeros(2**28, dtype=torch.bfloat16, device="cuda")
    index, ones = indices(2**28, 5).repeat(1000), table.new_ones(5000)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    triton_ops.scatter_add_(table, 0, index, ones)
    assert torch.cuda.max_memory_allocated() - before < table.nbytes / 100
    assert table[index].eq(1000).all()


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_duplicate_complex_writes_do_not_tear(dtype):
    source = (torch.arange(10**6, device="cuda") * (1 - 1j)).to(dtype)
    target = torch.zeros(1000, dtype=dtype, device="cuda")
    for _ in range(20):
        triton_ops.index_copy_(target, 0, indices(1000, 10**6), source)
        assert torch.equal(target.real, -target.imag)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64, torch.complex128])
def test_contended_products_lose_no_update(dtype):
    index = indices(500, 40_000)
    target = torch.ones(500, dtype=dtype, device="cuda")
    source = torch.full((40_000,), -1, dtype=dtype, device="cuda")
    triton_ops.scatter_reduce_(target, 0, index, source, "prod")
    assert torch.equal(target, (1 - index.bincount(minlength=500) % 2 * 2).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize(("dim", "columns"), [(0, 1), (0, 4200), (1, 4200)])
def test_tables_larger_than_the_cache(dtype, dim, columns):
    table, source = whole_numbers(4200, 4200, dtype=dtype), whole_numbers(900, 4200, dtype=dtype)
    index = indices(4200, 900, columns).expand(source.shape)
    assert torch.equal(triton_ops.gather(table, dim, index), table.gather(dim, index))
    expected = table.scatter_add(dim, index, source)
    assert torch.equal(triton_ops.scatter_add_(table, dim, index, source), expected)


def test_more_than_two_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 16 * 2**30:
        pytest.skip("needs 16 GB of GPU memory")
    lhs, rhs = whole_numbers(2**16 + 3, 1, dtype=torch.half), whole_numbers(2**15, dtype=torch.half)
    table = triton_ops.mul(lhs, rhs)
    assert torch.equal(table, lhs * rhs)
    index = torch.tensor([2**16 + 2, 1], dtype=torch.int32, device="cuda")
    assert torch.equal(triton_ops.index_select(table, 0, index), table[index])


@pytest.mark.parametrize("cold", [False, True])
def test_timing_gives_all_its_samples_even_if_the_call_synchronises(cold):
    x = whole_numbers(1000)
    for call in (x.sum, lambda: x.sum().item()):
        assert len(gpu_timing.GpuTimer(call, cold).slice().ms) == gpu_timing._SAMPLES


@pytest.mark.parametrize(("read", "written"), [(0, 10**6), (10**6, 68), (3 * 10**6, 10**6 + 4)])
def test_the_limit_writes_all_its_bytes(read, written):
    for call in gpu_timing.limit_calls(read, written):
        source, target = call.args[:2]
        target.zero_()
        call()
        assert target.all()
        assert source.nbytes >= read
        assert target.nbytes >= written
