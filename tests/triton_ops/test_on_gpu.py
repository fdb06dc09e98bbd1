import subprocess
import sys
from pathlib import Path

import pytest
import torch

from runners import triton_ops
from runners.worker.timing import gpu as gpu_timing
from tests.triton_ops import scenarios

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def whole_numbers(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape, device="cuda", dtype=torch.int8).to(dtype)


def indices(high, *shape):
    return torch.randint(high, shape, device="cuda")


@pytest.mark.parametrize("name", scenarios.NAMES)
def test_every_path_of_the_kernel(name):
    scenarios.check(name, "cuda")


@pytest.mark.parametrize("op", ["index_select", "index_add_"])
def test_a_bad_index_is_a_device_side_assertion(op):
    # An assertion ends the CUDA context, so it needs a process of its own.
    code = f"from tests.triton_ops.scenarios import misuse; misuse({op!r}, 30, 'cuda')"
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
def test_timing_gives_the_samples_asked_for_even_if_the_call_synchronises(cold):
    x = whole_numbers(1000)
    assert len(gpu_timing.sample(x.sum, 4, cold)) == 4
    assert len(gpu_timing.sample(lambda: x.sum().item(), 2, cold)) == 2


@pytest.mark.parametrize(("read", "written"), [(0, 10**6), (10**6, 68), (3 * 10**6, 10**6 + 4)])
def test_the_limit_writes_all_its_bytes(read, written):
    for call in gpu_timing.limit_calls(read, written):
        source, target = call.args[:2]
        target.zero_()
        call()
        assert target.all()
        assert source.nbytes >= read
        assert target.nbytes >= written
