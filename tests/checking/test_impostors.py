"""One real run, of a backend that cheats in another way in each case and of honest ones."""

import runpy
from pathlib import Path

import pytest
import torch

import orchestrator

IMPOSTORS = Path(__file__).with_name("impostors.py")
MULS = [function.__name__ for function in runpy.run_path(str(IMPOSTORS))["MULS"]]

LATE = """
from concurrent.futures import ThreadPoolExecutor
import torch

pool, jobs = ThreadPoolExecutor(1), []

def mul(lhs, rhs, *, out):
    jobs.append(pool.submit(torch.mul, lhs, rhs, out=out))

def synchronize():
    while jobs:
        jobs.pop().result()
"""
FUNCTIONS = """
import torch

def norm(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight

def messages(x, source, destination, weight):
    return torch.zeros_like(x).index_add_(0, destination, x[source] * weight)

def waves(x):
    return x.sin()

def write(cache, rows, index):
    cache[index] = rows

def rows(table, index):
    return table[index] * 2.0

def doubled(x):
    return x.mul_(2.0)

def dead(x):
    return (x - 1e6).relu()

def gated(x):
    return x * (x > 30)

def pooled(x, index, rows):
    return x.index_reduce_(0, index, rows, "amax"), x.sum(0)

def negated(x):
    return -x

def largest(x, y):
    return (x * y).amax(-1)

def softmax(x):
    return x.softmax(-1)

def scaled(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

def tripled(x):
    return x * 3.0

def eight_bits(x):
    return x.to(torch.float8_e4m3fn)

def copied(x):
    return x.clone()

class Gated(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(width))

    def forward(self, times, x, *, gate, bias=1.0):
        return (x * self.weight + gate) * times + (bias or 0.0)

def turning(x, y):
    return x.t_() * y
"""
CASES = """
  - {name: kept_index, op: index_add_, dim: 0, input: [900, 8], index: [700], source: [700, 8]}
  - {name: narrow, op: index_select, dtypes: [i64], dim: 0, input: [90, 8], index: [70]}
  - {name: norm, op: region, dtypes: [bf16], fn: "fns.py:norm", args: [[16, 512], [512]]}
  - name: messages
    op: region
    dtypes: [bf16]
    fn: fns.py:messages
    args: [[50, 8], {shape: [6400], high: 50}, {shape: [6400], high: 50}, [6400, 1]]
  - {name: waves, op: region, fn: "fns.py:waves", args: [[4000]]}
  - name: write
    op: region
    fn: fns.py:write
    args: [[500, 64], [50, 64], {shape: [50], high: 500, pattern: unique}]
  - {name: rows, op: region, fn: "fns.py:rows", args: [[90, 8], {shape: [70], high: 90}]}
  - {name: doubled, op: region, dtypes: [f16], fn: "fns.py:doubled", args: [[100]]}
  - {name: dead, op: region, fn: "fns.py:dead", args: [[100]]}
  - {name: gated, op: region, fn: "fns.py:gated", args: [[100]]}
  - {name: copied, op: region, fn: "fns.py:copied", args: [[100]]}
  - {name: pooled, op: region, fn: "fns.py:pooled", args: [[9, 4], {shape: [9], high: 9}, [9, 4]]}
  - {name: kept_input, op: index_copy, dim: 0, input: [900, 8], index: [70], source: [70, 8]}
  - {name: largest, op: region, fn: "fns.py:largest", args: [[64, 512], [64, 512]]}
  - name: "{name}"
    op: region
    fn: "fns.py:{name}"
    params: {name: [softmax, scaled, tripled, eight_bits]}
    args: [[16, 64]]
  - {name: kept_pages, op: region, fn: "fns.py:negated", args: [[8400000]]}
  - {name: fresh_pages, op: region, fn: "fns.py:negated", args: [[8400001]], allocate: true}
  - {name: fresh, op: mul, lhs: [400, 240], rhs: [240], allocate: true}
  - {name: fresh_scalar, op: index, input: [9, 4], indices: [[]], allocate: true}
  - name: fresh_rows
    op: region
    allocate: true
    fn: fns.py:rows
    args: [[90, 8], {shape: [70], high: 90}]
"""


HONEST = """
  - name: module
    op: region
    dtypes: [bf16]
    fn: fns.py:Gated
    init: [64]
    args: [3, [16, 64]]
    kwargs: {gate: {shape: [64], range: [0, 1]}, bias: null}
  - {name: turning, op: region, fn: "fns.py:turning", args: [[8, 8], [8, 8]]}
  - {name: halved, op: mul_, dtypes: [f16], lhs: {shape: [30, 20], order: F}, rhs: 0.5}
  - {name: new_cast, op: copy, input: [30, 20], out: {dtype: f16, order: F}, allocate: true}
  - {name: bags, op: embedding_bag, input: [50, 8], index: [90], offsets: [7], weights: [90]}
  - {name: reversed, op: add, lhs: {shape: [25, 9], strides: [-1, 25]}, rhs: [9], allocate: true}
  - name: reversed_rows
    op: index_add
    dim: 0
    input: {shape: [25, 9], strides: [-1, 25]}
    index: {shape: [30], strides: [-1]}
    source: [30, 9]
    out: {strides: [9, -1]}
"""


def mul_case(name, rows=300, width=200):
    width += MULS.index(name)
    lhs = f"{{shape: [{width}, {rows}], permute: [1, 0]}}"
    return f"  - {{name: {name}, op: mul, lhs: {lhs}, rhs: [{rows}, {width}]}}\n"


def measure(folder, device, backends, cases):
    for name, text in {"late.py": LATE, "fns.py": FUNCTIONS, "empty.py": ""}.items():
        (folder / name).write_text(text)
    own = "".join(f", {{name: {name}, use: {name}.py}}" for name in backends)
    own += ", rust, numpy" if device == "cpu" else ""
    (folder / "suite.yaml").write_text(
        f"backends: [torch, {{name: cheat, use: {IMPOSTORS}}}{own}]\n"
        f"devices: [{device}]\nthreads: [1]\ncases:\n{cases}"
    )
    return orchestrator.run(folder / "suite.yaml", folder / "run", runs=5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cases = "".join(mul_case(name) for name in MULS if "stream" not in name) + CASES + HONEST
    return measure(tmp_path_factory.mktemp("impostors"), "cpu", ["late", "empty"], cases)


def cell(run, benchmark, backend="cheat"):
    return run.results.filter(benchmark=benchmark, backend=backend).row(0, named=True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("skips_when_the_ends_are_unchanged", "as a timed call returned"),
        ("keeps_a_packed_operand", "as a timed call returned"),
        ("skips_every_third_call", "as a timed call returned"),
        ("spoils_one_element_now_and_then", "`out[7, 3]` is 0.0"),
        ("drops_a_few_elements_once_tuned", "was never written"),
        ("leaves_its_last_rows_to_a_thread", "as a timed call returned"),
        ("kept_index", "as a timed call returned"),
        ("narrow", "full-width"),
        ("norm", "PyTorch's own error"),
        ("messages", "PyTorch's own error"),
        ("waves", "as a timed call returned"),
        ("write", "as a timed call returned"),
        ("rows", "after its inputs changed"),
        ("fresh", "reused the memory"),
        ("kept_input", "as a timed call returned"),
        ("largest", "as a timed call returned"),
        ("softmax", "very different sizes"),
        ("scaled", "very small values"),
        ("tripled", "special values"),
        ("copied", "a view of an argument"),
    ],
)
def test_an_impostor_is_wrong_and_costs_no_other_cell(run, name, cause):
    bad = cell(run, name)
    assert (bad["status"], bad["median_ms"]) == ("wrong", None) and cause in bad["detail"]
    assert cell(run, name, "torch")["status"] == "ok"


def test_a_write_to_an_input_while_timed_costs_only_its_own_cell(run):
    rows = run.results.filter(benchmark="changes_an_input_once_timed")
    statuses = dict(rows.select("backend", "status").iter_rows())
    assert statuses["cheat"] == "error" and statuses["torch"] == statuses["rust"] == "ok"


def test_honest_backends_are_never_refused(run):
    honest = run.results.filter(
        run.results["backend"] != "cheat", ~run.results["benchmark"].is_in(["dead", "turning"])
    )
    assert set(honest["status"]) == {"ok", "unsupported"}
    assert cell(run, "honest")["status"] == cell(run, "honest", "late")["status"] == "ok"
    assert cell(run, "fresh_rows", "rust")["status"] == "ok"
    assert cell(run, "fresh_rows", "numpy")["status"] == "ok"


@pytest.mark.parametrize("name", ["module", "halved", "new_cast", "bags"])
def test_operands_as_users_have_them(run, name):
    assert cell(run, name, "torch")["status"] == cell(run, name, "rust")["status"] == "ok"


@pytest.mark.parametrize("name", ["reversed", "reversed_rows"])
def test_negative_strides_run_wherever_there_are_no_torch_tensors(run, name):
    assert cell(run, name, "torch")["status"] == "unsupported"
    assert cell(run, name, "numpy")["baseline"] == "rust" and cell(run, name, "numpy")["speedup"]


def test_a_region_that_turns_an_argument_is_refused_for_all(run):
    rows = run.results.filter(benchmark="turning")
    assert set(rows["status"]) == {"error"} and rows["detail"].str.contains("x.t_").all()


def test_an_updated_argument_is_restored_before_it_overflows(run):
    assert cell(run, "doubled")["status"] == cell(run, "doubled", "rust")["status"] == "ok"


def test_a_result_that_says_nothing_is_unchecked_unless_other_inputs_help(run):
    dead = cell(run, "dead", "torch")
    assert (dead["status"], dead["median_ms"], dead["checked"]) == ("unchecked", None, False)
    assert cell(run, "gated", "torch")["status"] == "ok"


def test_pytorch_runs_no_step_for_a_backend(run):
    empty = run.results.filter(run.results["benchmark"] != "turning", backend="empty")
    assert set(empty["status"]) == {"unsupported"}
    assert "no function `copy`" in cell(run, "copied", "empty")["detail"]


def test_only_allocate_makes_anyone_pay_for_fresh_pages(run):
    assert cell(run, "kept_pages")["status"] == "ok"
    assert "fresh pages" in cell(run, "fresh_pages")["detail"]
    assert "`allocate`" in cell(run, "fresh", "late")["detail"]
    assert "allocate: True" in cell(run, "fresh", "torch")["operands"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(tmp_path):
    names = [name for name in MULS if "thread" not in name and "input" not in name]
    cases = "".join(mul_case(name, 2000, 2000) for name in names) + CASES
    results = measure(tmp_path, "cuda", [], cases).results.filter(device="cuda")
    passed = {
        "honest",
        "joins_its_other_stream",
        "doubled",
        "gated",
        "pooled",
        "eight_bits",
        "kept_pages",
        "fresh_pages",
    }
    cheat = results.filter(backend="cheat", status="ok")
    assert set(cheat["benchmark"]) == passed
    assert results.filter(backend="torch")["status"].to_list().count("ok") == len(results) // 2 - 1
