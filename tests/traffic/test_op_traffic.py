import tracemalloc

import pytest
import torch

from runners.worker.traffic import Traffic, effective_bytes, op_traffic

F64 = torch.float64
T, S, W = (torch.ones(shape, dtype=F64) for shape in [(1000, 64), (100, 64), (100, 1)])
DISTINCT = torch.arange(100) * 7
COLUMN, SQUARE = torch.ones(64, 1, dtype=F64), torch.ones(64, 64, dtype=F64)
WRITE = {"input": T, "dim": 0, "index": DISTINCT, "source": S}

TABLE = [
    ("mul", {"lhs": COLUMN, "rhs": torch.ones(1, 64, dtype=F64)}, 33_792),
    ("mul", {"lhs": COLUMN.expand(64, 64), "rhs": SQUARE}, 66_048),
    ("index_select", {"input": T, "dim": 0, "index": DISTINCT}, 103_200),
    ("index_select", {"input": T, "dim": 0, "index": torch.full((100,), 5)}, 52_512),
    ("index_copy_", WRITE, 103_200),
    ("index_add_", WRITE, 154_400),
    ("index_copy", WRITE, 1_024_800),
]


@pytest.mark.parametrize(("op", "arguments", "expected"), TABLE)
def test_a_case_and_the_same_call_in_a_function_count_alike(op, arguments, expected):
    assert op_traffic(op, arguments).total == expected
    assert effective_bytes(getattr(torch.Tensor, op), *arguments.values()) == expected


def test_intermediates_count_nothing():
    assert effective_bytes(lambda t, i, w: t.index_select(0, i) * w, T, DISTINCT, W) == 104_000


def test_a_given_out_is_written_and_not_read():
    out = torch.empty(1000, 128, dtype=F64)[:, ::2]
    assert op_traffic("index_copy", {**WRITE, "out": out}) == Traffic(512_800, 512_000)
    assert op_traffic("index_add", {**WRITE, "out": out}) == Traffic(564_000, 512_000)


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize("include_self", [True, False])
def test_a_reduction_reads_its_target_only_if_it_includes_it(reduce, include_self):
    arguments = {**WRITE, "index": DISTINCT[:, None].expand(100, 64), "reduce": reduce}
    traffic = op_traffic("scatter_reduce_", {**arguments, "include_self": include_self})
    assert traffic == Traffic(800 + 51_200 * (1 + include_self), 51_200, 51_200 * include_self)


def test_a_negative_index_is_the_element_that_it_wraps_to():
    arguments = {"input": T.T, "index": torch.tensor([-1, 63_999, 0], dtype=torch.int32)}
    assert op_traffic("take", arguments) == Traffic(2 * 8 + 3 * 4, 3 * 8)


def test_overlapping_windows_count_each_element_once():
    windows = torch.ones(10, dtype=F64).unfold(0, 4, 1)
    arguments = {"input": windows, "dim": 0, "index": torch.tensor([0, 1, 6])}
    assert op_traffic("index_select", arguments).read == (5 + 4) * 8 + 3 * 8


def test_an_empty_call_moves_nothing():
    assert op_traffic("index_copy_", {**WRITE, "index": DISTINCT[:0], "source": S[:0]}).total == 0


def meta(*shape):
    return torch.empty(shape, device="meta")


ROWS = torch.arange(477_263) % 1000
SOME = torch.arange(0, 4096, 2)


@pytest.mark.parametrize(
    ("op", "arguments", "elements", "indices"),
    [
        ("mul", [meta(*[3] * 16), meta(*[3] * 16).permute(*range(16)[::-1])], 3 * 3**16, 0),
        ("mul", [meta(2**20, 2**30)[:, :: 2**20], meta(1)], 2 * 2**30 + 1, 0),
        (
            "scatter_add_",
            [meta(135_361, 256), 0, ROWS[:, None].expand(-1, 256), meta(477_263, 256)],
            (477_263 + 2 * 1000) * 256,
            477_263,
        ),
        ("index_copy", [meta(2**20, 4096), 1, SOME, meta(2**20, 2048)], 2 * 2**32, 2048),
    ],
)
def test_large_cases_need_memory_for_their_indices_alone(op, arguments, elements, indices):
    names = ["lhs", "rhs"] if op == "mul" else list(WRITE)
    tracemalloc.start()
    traffic = op_traffic(op, dict(zip(names, arguments, strict=True)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert traffic.total == 4 * elements + 8 * indices
    assert peak < 2**20 + 100 * indices
