"""Capturing a program as it runs."""

import random
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import orchestrator
from orchestrator.capturing import CaptureError
from orchestrator.capturing.choosing import FEWEST, TAIL, choose
from orchestrator.capturing.operands import operand
from orchestrator.config import load_suite
from runners.capture.findings import Group, Spelling
from runners.capture.gpu_times import kernel_times, marked
from runners.capture.views import view_of

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


class Spread(nn.Module):
    def forward(self, x, edges):
        messages = x.index_select(0, edges[0]) * 0.25
        return x.new_zeros(x.shape).scatter_add_(0, edges[1, :, None].expand(-1, 8), messages)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.spread = nn.Linear(8, 8), nn.BatchNorm1d(8), Spread()

    def forward(self, x, edges):
        x = F.dropout(self.norm(self.linear(x)), 0.5, self.training)
        return self.spread(self.spread(x, edges), edges).sum()


def graph(device="cpu"):
    torch.manual_seed(0)
    return torch.randn(50, 8).to(device), torch.randint(50, (2, 300)).to(device)


def train(device):
    x, edges = graph(device)
    net = Net().to(device)
    loss = net(x, edges)
    loss.backward()
    state = [*net.buffers(), *(each.grad for each in net.parameters())]
    return loss, *state, torch.rand(3, device=device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_training_step_is_unchanged_and_its_calls_are_named_and_counted(device, cases, capsys):
    exact = {"rtol": 0, "atol": 0} if device == "cpu" else {"rtol": 1e-3, "atol": 1e-3}
    torch.testing.assert_close(orchestrator.capture(train, device), train(device), **exact)
    found, said = cases(), capsys.readouterr().out
    assert found["Spread.scatter_add"]["calls"] == 2
    assert found["Spread.backward.gather"]["index"]["expand"] == [300, 8]
    assert "matmul, convolution and attention (" in said and "building the model" in said
    assert "random, so they cannot be checked" in said and "estimated" not in said
    assert load_suite("model.yaml").devices == (device,)


def test_only_indices_are_saved_once_each_and_it_says_so(captured, capsys):
    x, edges = graph()
    found = captured(lambda: (Spread()(x, edges), x.index_select(0, edges[0]).t()[:2].exp()))
    assert (np.load(found["Spread.index_select"]["index"]["file"]) == edges[0].numpy()).all()
    assert found["Spread.scatter_add"]["index"]["offset"] == 300
    assert found["Spread.mul"]["rhs"] == 0.25
    assert len(list(Path().rglob("*.npy"))) == 2
    assert "token ids" in capsys.readouterr().out


def test_an_index_is_saved_as_it_was_at_the_call(captured):
    index = torch.tensor([3, 1, 2])
    found = captured(lambda: (torch.ones(4, 2).index_select(0, index), index.zero_()))
    assert np.load(found["lambda.index_select"]["index"]["file"]).tolist() == [3, 1, 2]


@pytest.mark.parametrize("seed", range(40))
def test_an_operand_reads_back_as_the_layout_that_it_was_made_from(seed):
    draw = random.Random(seed)
    tensor = torch.empty([draw.choice([1, 2, 3, 5]) for _ in range(draw.randint(1, 4))])
    tensor = tensor[..., draw.choice([slice(None), slice(None), slice(-1, None), slice(0, 5, 2)])]
    tensor = tensor.permute(draw.sample(range(tensor.ndim), tensor.ndim))
    tensor = tensor.expand([draw.choice([1, 4]) if n == 1 else n for n in tensor.shape])
    case = {"name": "a", "op": "neg", "input": operand(view_of(tensor), "f32")}
    read = load_suite({"cases": [case]}).cases[0].arguments["input"]
    assert (read.layout.shape, read.offset) == (tensor.shape, tensor.storage_offset())
    axes = zip(tensor.shape, tensor.stride(), read.layout.strides, strict=True)
    assert all(ours == theirs for extent, ours, theirs in axes if extent > 1)


def test_inference_mode_shows_the_same_calls(cases):
    def layer(x):
        return F.layer_norm(x.t().contiguous().to(torch.bfloat16), [50]).softmax(-1)

    x = graph()[0]
    orchestrator.capture(layer, x, output="plain.yaml")
    with torch.inference_mode():
        assert torch.equal(orchestrator.capture(layer, x, output="inferred.yaml"), layer(x))
    assert len(cases("plain.yaml")) == 4
    assert cases("plain.yaml").keys() == cases("inferred.yaml").keys()


def test_unusual_calls_run_as_they_would_and_are_left_out_with_a_reason(capsys):
    z = torch.randn(4, 3, dtype=torch.complex64)

    def unusual():
        x = z.real * 2
        return (
            torch.linalg.pinv(z),
            x.nonzero(),
            (x.to_sparse() * 2).to_dense(),
            x.to(torch.int16) + 1,
            torch.empty(3, device="meta").exp().shape,
            torch.stack([x + n for n in range(20)]),
        )

    torch.testing.assert_close(orchestrator.capture(unusual), unusual(), rtol=0, atol=0)
    said = capsys.readouterr().out
    for reason in ("depends on values", "sparse", "torch.int16", "on meta", "over 16 tensors"):
        assert reason in said


@pytest.mark.filterwarnings("ignore:CUDA is not available")
def test_the_profiler_that_times_a_gpu_gives_way_to_the_programs_own():
    times = defaultdict(list)
    with kernel_times(times), marked(3):
        torch.ones(2)
    assert list(times) == [3]
    with kernel_times(times), torch.autograd.profiler.profile(use_kineto=True) as own, marked(4):
        torch.ones(2)
    assert list(times) == [3] and "aten::ones" in {event.name for event in own.function_events}


def test_every_kind_of_case_passes_the_check(captured, capsys):
    x, edges = graph()
    table = x.clone().requires_grad_()

    def program():
        rows = F.embedding(edges[0], table)
        mixed = torch.cat([rows * rows, rows.roll(1, 0)], 1).t().contiguous()
        F.cross_entropy(mixed.t().to(torch.float64), edges[1] % 16).backward()
        x.masked_fill(x > 0, -float("inf")).relu_()[:4].copy_(x[0])
        x[x[:, 1] > -9.0].t() + 1
        edges[:, edges[0] != edges[1]].repeat(2, 1)
        F.embedding_bag(edges[0], x, torch.tensor([0, 7, 200]), mode="mean")[:, edges[0] % 8]

    assert {"region", "copy", "embedding", "embedding_bag"} < {
        c["op"] for c in captured(program).values()
    }
    said = capsys.readouterr().out
    assert "refuses" not in said and "depends on values" not in said
    results = orchestrator.check("model.yaml", backends="torch", threads=1).results
    assert results.filter(results["status"] != "ok").select("benchmark", "detail").rows() == []
    assert results["calls"].min() >= 1 and results["median_ms"].is_null().all()


def test_only_a_result_that_always_gets_new_pages_is_allocated(orchestrate, cases):
    Path("ops.txt").write_text(
        "Operator: aten.neg.default\n"
        "cnt: 1, ((T([4096, 2048], f32, stride=(1, 4096)),), {})\n"
        "cnt: 1, ((T([4096, 2047], f32, stride=(1, 4096)),), {})\n"
    )
    assert orchestrate("capture", "ops.txt")[0] == 0
    if (suite := load_suite("model.yaml")).devices == ("cpu",):
        assert [case.allocate for case in suite.cases] == [True, False] and suite.cache == "cold"
    assert cases()["neg_2"]["out"] == {"shape": [2047, 4096], "permute": [1, 0]}


def group(rows, time, maker="Expert"):
    view = view_of(torch.empty(rows, 8, device="meta"))
    made = Group("neg", Spelling("neg", {"input": view}), nbytes=64 * rows, time=time)
    made.makers[maker] = 1
    return made


def test_the_tail_is_cut_unless_its_bytes_speak_for_it():
    large = [group(10**6 + n, 100 - n, f"Layer{n}") for n in range(FEWEST + 2)]
    small, stalled = group(10, 0.2, "Small"), group(2 * 10**6, 0.1, "Mistimed")
    kept, left_out = choose([small, stalled, *reversed(large)])
    assert kept == [*large, stalled]
    assert [(each.makers, each.outcome) for each in left_out] == [(small.makers, TAIL)]


def test_sizes_that_follow_the_data_are_merged_and_a_few_sizes_are_not():
    (merged,), _ = choose([group(rows, 1) for rows in range(1200, 1290, 10)])
    assert (merged.calls, merged.nbytes, merged.time, merged.variants) == (9, 64 * 1240, 9, 9)
    assert len(choose([group(1200, 1), group(1210, 1)])[0]) == 2


def test_names_stay_text(captured):
    layer = type('a: {b} #"\n/../<i>', (nn.Module,), {"forward": lambda _, x, i: x[i]})()
    ((name, case),) = captured(layer, torch.ones(4), torch.tensor([1])).items()
    assert name == load_suite("model.yaml").cases[0].name == "a_b_.._i.index"
    assert Path(case["indices"][0]["file"]).parent == Path("model_indices")


@pytest.mark.parametrize("name", ["model.yaml", "model_regions.py", "model_indices"])
def test_nothing_is_replaced_and_the_program_is_not_run_in_vain(name):
    Path(name).write_text("mine")
    with pytest.raises(CaptureError, match=f"{name} exists"):
        orchestrator.capture(pytest.fail)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_a_program_with_nothing_to_capture_says_why():
    with pytest.raises(CaptureError, match=r"(?s)no call that can be a case.*matmul"):
        orchestrator.capture(torch.mm, torch.ones(2, 2), mat2=torch.ones(2, 2))
    assert not list(Path().iterdir())


def test_a_script_runs_as_python_would_run_it(orchestrate, cases):
    Path("code/runners").mkdir(parents=True)
    Path("code/runners/__init__.py").write_text("ROWS = 7")
    Path("code/train.py").write_text(
        "import os, sys, torch, runners\n"
        "if __name__ == '__main__':\n"
        "    print(sys.argv[1:]); os.chdir('code')\n"
        "    torch.randn(runners.ROWS, 3).exp(); sys.exit(0)\n"
    )
    ours, typed = sys.modules["runners"], ["-h", "--lr=1", "--output", "a/b.yaml", "--", "--output"]
    status, said = orchestrate("capture", "code/train.py", *typed)
    assert status == 0 and "['-h', '--lr=1', '--output']" in said
    assert cases("../a/b.yaml") == {"train.exp": {"op": "exp", "calls": 1, "input": [7, 3]}}
    assert sys.modules["runners"] is ours


@pytest.mark.parametrize(
    ("ending", "status", "says"),
    [
        ("1 / 0", 1, 'train.py", line 2'),
        ("raise SystemExit(3)", 1, "exited with 3"),
        ("raise KeyboardInterrupt", 0, "calls made so far"),
    ],
)
def test_a_script_that_stops_early(orchestrate, ending, status, says):
    Path("train.py").write_text(f"import torch; torch.ones(3).exp()\n{ending}")
    ended, said = orchestrate("capture", "train.py")
    assert ended == status and says in said and "runpy" not in said
    assert Path("model.yaml").exists() == (status == 0)


def test_calls_that_restrict_or_reinterpret_their_operands_are_cases_that_run(captured):
    x, whole = torch.rand(6, 8), torch.arange(1, 7)
    leaf, target, offsets = x.clone().requires_grad_(), x.clone(), torch.tensor([0, 2, 3])

    def program():
        F.binary_cross_entropy(leaf, target).backward()
        F.embedding_bag(whole[:3], x, offsets, include_last_offset=True)
        return x.view(torch.int32) * x, whole // whole[:1]

    found = {name.rpartition(".")[2]: case for name, case in captured(program).items()}
    assert found["mul"]["args"] == [[6, 8], {"shape": [6, 8], "dtype": "f32"}]
    assert found["mul"]["dtypes"] == ["i32"]
    bag = next(case for case in found.values() if case["op"] == "embedding_bag")
    assert np.load(bag["offsets"]["file"]).tolist() == [0, 2] and "floor_divide" in found
    results = orchestrator.check("model.yaml", backends="torch", threads=1).results
    assert results.filter(results["status"] != "ok").select("benchmark", "detail").rows() == []


def test_calls_of_about_one_size_are_not_merged_across_reductions():
    groups = [group(rows, 1) for rows in range(1200, 1290, 10)]
    groups[0].outcome.arguments["reduce"] = "amax"
    assert [each.calls for each in choose(groups)[0]] == [8, 1]
