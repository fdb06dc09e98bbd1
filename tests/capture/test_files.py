"""Capturing from profiler traces and operator logs."""

import gzip
import json
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import orchestrator

LOG = """\
Operator: aten.add.Tensor
cnt: 3, ((T([64, 32], f16, stride=(1, 64)), T([32], f16)), {})
cnt: 2, ((T([64, 32], f16), -1.5), {})
Operator: aten.mm.default
cnt: 1, ((T([64, 32], f16), T([32, 8], f16)), {})
Operator: aten.view.default
cnt: 9, ((T([64, 32], f16), [-1]), {})
Operator: aten.sum.SymInt
cnt: 4, ((T([64, 32], f32), [0], True), {})
Operator: aten._to_copy.default
cnt: 1, ((T([9], b8),), {'dtype': torch.float16, 'layout': torch.strided, 'device': 'cuda'})
Operator: aten.embedding_dense_backward.default
cnt: 1, ((T([5, 32], f16), T([5], i64), 100, -1, False), {})
Operator: aten.from_file.default
cnt: 1, (('made', True, 8), {})
"""


def program(x, i):
    y = F.linear(x, x).t().contiguous() * 3.0
    torch.cat([y, y.flip(0)], 1)[i].to(torch.bfloat16).softmax(-1).sum().backward()


def profiled(path, **options):
    arguments = torch.ones(16, 8, requires_grad=True), torch.arange(5)
    with torch.autograd.profiler.profile(use_kineto=True, **options) as profile:
        program(*arguments)
    profile.export_chrome_trace(path)
    arguments[0].grad = None
    return arguments


def test_a_trace_gives_the_calls_that_watching_does(orchestrate, cases):
    orchestrator.capture(program, *profiled("trace.json", record_shapes=True), output="live.yaml")
    Path("trace.json.gz").write_bytes(gzip.compress(Path("trace.json").read_bytes()))
    status, said = orchestrate("capture", "trace.json.gz")
    assert status == 0 and "drawn at random" in said

    traced, live = cases(), cases("live.yaml")
    for name in ("cat", "flip", "softmax", "to_copy"):
        assert traced[name] | {"fn": None} == live[f"program.{name}"] | {"fn": None}
    assert traced["index"]["indices"] == [[5]]
    assert traced["backward.index_put_impl"]["accumulate"] is True
    assert sum(case["calls"] for case in traced.values()) == sum(c["calls"] for c in live.values())


def event(name, start, length, inputs=(), category="cpu_op", thread=1, **args):
    keys = ("Input type", "Input Dims", "Input Strides", "Concrete Inputs")
    args |= dict(zip(keys, map(list, zip(*inputs, strict=True)), strict=False))
    place = {"ph": "X", "pid": 1, "tid": thread, "ts": start, "dur": length}
    return place | {"cat": category, "name": name, "args": args}


def kernel(start, length, thread=1):
    launch = event("cudaLaunchKernel", start, 1, (), "cuda_runtime", thread, correlation=start)
    return [launch, event("kernel", 900 + start, length, (), "kernel", 7, correlation=start)]


def test_a_gpus_calls_are_ranked_by_their_kernels_and_named_for_modules(orchestrate, cases):
    x, node = ("c10::BFloat16", [4, 8], [8, 1], ""), {"Sequence number": 5}
    events = [
        event("nn.Module: Gate_3", 0, 200, category="python_function"),
        event("aten::exp", 10, 150, [x], **node),
        *kernel(20, 10),
        event("aten::cat", 210, 10, [("TensorList", [[4, 8]] * 2, [[8, 1]] * 2, "")]),
        *kernel(212, 25),
        event("autograd::engine::evaluate_function: ExpBackward0", 300, 20, thread=2, **node),
        event("aten::mul", 302, 10, [x, ("double", [], [], "")], thread=2),
        *kernel(304, 60, thread=2),
        *kernel(400, 5),
    ]
    Path("gpu.json").write_text(json.dumps({"traceEvents": events[::-1]}))
    status, said = orchestrate("capture", "gpu.json")
    assert status == 0 and "3 cases for 3 calls: 95.0%" in said
    assert "5.0%: kernels launched outside" in said
    assert list(cases()) == ["Gate.backward.mul", "cat", "Gate.exp"]
    assert cases()["Gate.backward.mul"]["rhs"] == 0.5
    assert "dtypes: [bf16]\n" in Path("model.yaml").read_text() and "dtypes" not in cases()["cat"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_log(orchestrate, cases, encoding):
    Path("ops.txt").write_text(LOG, encoding, newline="\r\n")
    status, said = orchestrate("capture", "ops.txt")
    assert status == 0 and "estimated from bytes" in said and "drawn at random" in said
    found = cases()
    assert list(found) == ["sum", "add", "add_2", "embedding_dense_backward", "to_copy"]
    assert found["add"]["lhs"] == {"shape": [32, 64], "permute": [1, 0]}
    assert (found["add_2"]["calls"], found["add_2"]["rhs"]) == (2, -1.5)
    assert (found["sum"]["dtypes"], found["sum"]["dim"]) == (["f32"], [0])
    assert found["embedding_dense_backward"]["args"][1] == {"shape": [5], "high": 100}
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (
            f"{LOG}cnt: 1, ((open('made', 'w'),), {{}})".encode(),
            "line 16: \"open('made', 'w')\" is",
        ),
        (f"{LOG}cnt: 1, ((T([4], f16".encode(), "line 16: '(' was never closed"),
        (b'{"traceEvents": [', "is not whole JSON"),
        (b'{"other": 1}', "is not a trace"),
        (gzip.compress(b"{}" * 99)[:-9], "damaged gzip"),
        (b"\x89PNG", "is not a Python script"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_in_it_is_run(orchestrate, content, says):
    Path("source").write_bytes(content)
    status, said = orchestrate("capture", "source")
    assert status == 2 and says in said
    assert list(Path().iterdir()) == [Path("source")]


def test_a_trace_without_shapes_says_how_to_record_them(orchestrate):
    profiled("trace.json")
    status, said = orchestrate("capture", "trace.json")
    assert status == 2 and "record_shapes=True" in said


def test_an_operator_that_is_named_like_a_keyword_gives_a_function(orchestrate):
    Path("ops.txt").write_text("Operator: aten.__and__.Tensor\ncnt: 1, ((T([4], b8), True), {})")
    assert orchestrate("capture", "ops.txt")[0] == 0
    assert runpy.run_path("model_regions.py")["and_2"](torch.tensor(True))


def test_a_traced_division_that_rounds_is_not_taken_for_a_true_one(orchestrate, cases):
    x = torch.arange(6)
    with torch.profiler.profile(record_shapes=True) as profile:
        x / 3, torch.div(x, 3, rounding_mode="floor")
    profile.export_chrome_trace("trace.json")
    assert "not recorded (div)" in orchestrate("capture", "trace.json")[1]
    assert cases()["div"]["calls"] == 1
