"""The CPU kernels on PyTorch's threads. Each test fails if the kernels run serially."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from mmap import MADV_NOHUGEPAGE, MAP_ANONYMOUS, MAP_PRIVATE, PAGESIZE, mmap

import pytest
import torch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts each thread's page faults")

PAGES = (4 << 20) // PAGESIZE


def faults_by_thread():
    counts = {}
    for thread in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{thread}/stat") as file:
                counts[int(thread)] = int(file.read().rpartition(")")[2].split()[7])
        except (FileNotFoundError, ProcessLookupError):
            continue
    return counts


def own_faults():
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt


def product(mul=None):
    """A checked product into untouched pages, each of which faults in the thread that writes it."""
    from runners import rust_ops

    pages = mmap(-1, PAGES * PAGESIZE, MAP_PRIVATE | MAP_ANONYMOUS)
    pages.madvise(MADV_NOHUGEPAGE)
    out = torch.frombuffer(pages, dtype=torch.float32)
    out, two = out.view(PAGES, -1), torch.full((1, 1), 2.0)
    before = own_faults()
    (mul or rust_ops.mul)(two.expand(out.shape), two, out=out)
    share = (own_faults() - before) / PAGES
    assert (out.numpy() == 4).all()
    return share


def writers(mul=None):
    """The threads that write a product."""
    before = faults_by_thread()
    product(mul)
    return {t for t, n in faults_by_thread().items() if n - before.get(t, 0) > PAGES / 8}


@pytest.fixture
def rust_ops():
    from runners import rust_ops

    threads = torch.get_num_threads()
    rust_ops.set_num_threads(None)
    yield rust_ops
    torch.set_num_threads(threads)
    rust_ops.set_num_threads(None)


def test_they_are_pytorchs_threads_and_follow_its_count(rust_ops):
    for count in (3, 1, 2):
        torch.set_num_threads(count)
        assert rust_ops.get_num_threads() == count
        ours = writers()
        assert len(ours) == count
        assert ours == writers(torch.mul)


@pytest.mark.parametrize(("theirs", "ours"), [(1, 3), (2, 4), (4, 2), (3, 1)])
def test_our_own_count_leaves_pytorchs_alone(rust_ops, theirs, ours):
    torch.set_num_threads(theirs)
    rust_ops.set_num_threads(ours)
    assert len(writers()) == ours
    assert torch.get_num_threads() == len(writers(torch.mul)) == theirs


def test_python_threads_that_call_at_once_each_get_threads(rust_ops):
    rust_ops.set_num_threads(2)
    together = threading.Barrier(4)

    def call(_):
        together.wait(timeout=60)
        return product()

    with ThreadPoolExecutor(4) as executor:
        assert max(executor.map(call, range(20))) < 0.75


def test_a_call_inside_a_parallel_region_stays_on_its_thread(rust_ops):
    torch.set_num_threads(2)
    rust_ops.set_num_threads(3)
    shares, number = [], ctypes.c_int64
    body = ctypes.CFUNCTYPE(None, number, number, ctypes.c_void_p)(
        lambda *_: shares.append(product())
    )
    parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    assert parallel_for(number(0), number(2), number(1), body, None) == 0
    assert len(shares) == 2
    assert min(shares) >= 1
    assert product() < 0.75


def in_a_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        check()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def forks():
    """In a process of its own, which has not imported the kernels yet."""

    def is_threaded():
        assert product() < 0.75

    def all_is_threaded():
        assert len(writers()) == 2
        assert writers() == writers(torch.mul)

    def with_a_grandchild(check):
        return lambda: (check(), in_a_child(check), check())

    torch.set_num_threads(2)
    torch.ones(1 << 20)
    # PyTorch's threads are lost in this child, and nothing of ours was there to know.
    in_a_child(with_a_grandchild(is_threaded))

    with_a_grandchild(with_a_grandchild(all_is_threaded))()

    from runners import rust_ops

    x, calling, done = torch.ones(1 << 22), threading.Event(), threading.Event()

    def keep_calling():
        while not done.is_set():
            calling.set()
            rust_ops.mul(x, x, out=x)

    caller = threading.Thread(target=keep_calling, daemon=True)
    caller.start()
    calling.wait()
    for _ in range(3):
        in_a_child(all_is_threaded)
    done.set()
    caller.join()


def test_a_forked_child_gets_threads():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__], check=True, timeout=240, env=environment)


if __name__ == "__main__":
    forks()
