"""What only the CPU kernels promise."""

import pytest
import torch

from runners import rust_ops
from runners.worker.backends import strided_kernel


@pytest.fixture(autouse=True)
def restore_threads():
    torch.manual_seed(0)
    yield
    rust_ops.set_num_threads(None)


@pytest.mark.parametrize(
    ("shape", "dim", "count"),
    [((50, 70), 0, 30_000), ((900_000,), 0, 300_000), ((17,), 0, 200_000), ((900, 40), 1, 500)],
)
def test_accumulation_has_the_same_bits_at_every_thread_count(shape, dim, count):
    index = torch.randint(shape[dim], (count,))
    source = torch.randn(*shape[:dim], count, *shape[dim + 1 :])
    results = []
    for threads in (1, 2, 3, 7):
        rust_ops.set_num_threads(threads)
        results.append(rust_ops.index_add_(torch.zeros(shape), dim, index, source))
    assert all(torch.equal(result, results[0]) for result in results)
    expected = torch.zeros(shape).double().index_add_(dim, index, source.double())
    torch.testing.assert_close(results[0].double(), expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize("bad", [-1, 50, 1 << 62, -(1 << 63)])
@pytest.mark.parametrize("width", [1, 40])
def test_a_bad_index_raises_and_leaves_the_target(bad, width):
    rust_ops.set_num_threads(3)
    target, source = torch.zeros(50, width), torch.ones(90_000, width)
    index = torch.randint(50, (90_000,))
    index[-2] = bad
    spread = index[:, None].repeat(1, width)
    for call in (
        lambda: rust_ops.index_select(target, 0, index),
        lambda: rust_ops.embedding(target, index),
        lambda: rust_ops.gather(target, 0, spread),
        lambda: rust_ops.index_copy_(target, 0, index, source),
        lambda: rust_ops.index_add_(target, 0, index, source),
        lambda: rust_ops.scatter_(target, 0, spread, source),
        lambda: rust_ops.scatter_reduce_(target, 0, spread, source, "mean", include_self=False),
    ):
        with pytest.raises(IndexError, match=f"index {bad} is out of range for size 50"):
            call()
        assert not target.any()


@pytest.mark.parametrize("count", [0, -1, 1 << 16])
def test_a_thread_count_that_cannot_be(count):
    with pytest.raises(ValueError, match=f"cannot run on {count} threads; give 1 to"):
        rust_ops.set_num_threads(count)


def test_a_misaligned_tensor_is_named():
    askew = torch.frombuffer(bytearray(64), dtype=torch.float32, offset=1, count=4)
    with pytest.raises(ValueError, match="rhs: starts at an address that is no multiple of 4"):
        rust_ops.mul(torch.ones(4), askew)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("count", [3_000, 40_001])
def test_many_threads_write_narrow_rows_as_one_does(dtype, count):
    """From some thousands of rows on, they first sort out whose each row is."""
    target, source = torch.randn(500, 7, 16).to(dtype), torch.randn(count, 16).to(dtype)
    indices = [torch.randint(-500, 500, (count,)), torch.randint(7, (count,), dtype=torch.int32)]
    for accumulate in (False, True):
        found = []
        for threads in (1, 11):
            rust_ops.set_num_threads(threads)
            found.append(rust_ops.index_put_(target.clone(), indices, source, accumulate))
            found.append(rust_ops.index_put(target, indices, source, accumulate))
        assert all(torch.equal(each, found[0]) for each in found)
    indices[1][-1], before = 7, target.clone()
    with pytest.raises(IndexError, match="index 7 is out of range"):
        rust_ops.index_put_(target, indices, source)
    assert torch.equal(target, before)


def test_more_layouts_than_the_cache_holds():
    x = torch.arange(1100.0)
    assert all(rust_ops.mul(x[:n], x[:n])[-1] == (n - 1) ** 2 for n in range(1, 1100))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_the_crate_is_wired_correctly(dim):
    x, index = torch.randn(5, 6, 7).permute(1, 0, 2), torch.tensor([4, 0, 2], dtype=torch.int32)
    picked = x.index_select(dim, index)
    assert torch.equal(strided_kernel.mul(x, x[0, :, :1]), x * x[0, :, :1])
    assert torch.equal(strided_kernel.index_select(x, dim, index), picked)
    assert torch.equal(strided_kernel.embedding(x[0], index.expand(2, 3)), x[0][index.expand(2, 3)])
    found = strided_kernel.index_add(x, dim, index, picked)
    assert torch.equal(found, x.index_add(dim, index, picked))


def test_the_crate_gets_a_copy_of_an_input_that_meets_out():
    x, index = torch.randn(300, 400), torch.tensor([4, 0, 4])
    even, odd = x[:, ::2], x[:, 1::2]
    expected = even * odd
    assert torch.equal(strided_kernel.mul(even, odd, out=even), expected)
    expected = x * x
    assert torch.equal(strided_kernel.mul(x, x, out=x), expected)
    expected = x.index_add(0, index, torch.ones(3, 400))
    assert torch.equal(strided_kernel.index_add(x, 0, index, torch.ones(3, 400), out=x), expected)
