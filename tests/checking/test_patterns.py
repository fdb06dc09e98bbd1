import numpy as np
import pytest
import torch

from runners.worker.backends import numpy_views, torch_eager


def indices(bench, index, filling="timed", extent=1000):
    entry = f"op: index_select, input: [{extent}], dim: 0, index: {index}"
    return bench(entry).prepare(filling)["index"].clone()


@pytest.mark.parametrize("pattern", ["unique", "uniform", "sorted", "sequential", "zipf"])
def test_patterns_are_in_range_seeded_and_change_for_the_second_check(bench, pattern):
    index = f"{{shape: [300], pattern: {pattern}}}"
    first = indices(bench, index)
    assert first.min() >= 0 and first.max() < 1000
    assert first.equal(indices(bench, index))
    assert not first.equal(indices(bench, index, "wide"))


def test_each_pattern_has_its_character(bench):
    def drawn(pattern, count=800):
        return indices(bench, f"{{shape: [{count}], pattern: {pattern}}}")

    assert len(drawn("unique").unique()) == 800 and (drawn("unique").diff() < 0).any()
    assert len(drawn("uniform").unique()) < 700
    assert (drawn("sorted").diff() > 0).all()
    assert (drawn("sorted", 3000).diff() >= 0).all()
    assert drawn("sequential", 1002).tolist() == [*range(1000), 0, 1]
    counts = drawn("zipf", 50_000).bincount().sort(descending=True).values
    assert 5 < counts[0] / counts[9] < 10


def test_scatter_indices_are_unique_within_each_line(bench):
    entry = "op: scatter_, input: [4, 9, 5], dim: 1, index: [4, 9, 5], source: [4, 9, 5]"
    index = bench(entry).prepare()["index"]
    assert index.sort(1).values.equal(torch.arange(9)[:, None].expand(4, 9, 5))
    assert not index[0].equal(index[1])


def test_several_indices_are_unique_as_tuples(bench):
    entry = "op: index_put_, input: [5, 6], indices: [[28], [28]], source: [28]"
    rows, columns = bench(entry).prepare()["indices"]
    assert len((rows * 6 + columns).unique()) == 28


@pytest.mark.parametrize("dtype", ["<i8", ">i4", "i2"])
def test_a_file_gives_its_values_however_it_was_saved(bench, tmp_path, dtype):
    values = np.asfortranarray(np.array([[3, -1, 0], [7, 7, -12]], dtype))
    np.save(tmp_path / "ids.npy", values)
    taken = bench("op: take, input: [3, 4], index: {file: ids.npy, offset: 2, permute: [1, 0]}")
    assert taken.prepare()["index"].tolist() == values.T.tolist()
    assert [taken.problem(peer.take) for peer in (torch_eager, numpy_views)] == [None, None]


@pytest.mark.parametrize("saved", [np.asarray, np.asfortranarray, lambda a: a.astype(">f4")])
@pytest.mark.parametrize("order", "CF")
def test_a_file_gives_its_array_however_that_is_saved_or_laid_out(bench, tmp_path, saved, order):
    values = np.arange(12.0).reshape(3, 4)
    np.save(tmp_path / "x.npy", saved(values))
    case = bench(f"op: neg, dtypes: bf16, input: {{file: x.npy, order: {order}, permute: [1, 0]}}")
    assert case.prepare()["input"].tolist() == values.T.tolist()


@pytest.mark.parametrize("filling", ["timed", "large", "special"])
def test_a_range_holds_in_every_filling(bench, filling):
    case = bench("op: exp, dtypes: bf16, input: {shape: [5000], range: [0.1, 0.3]}")
    values = case.prepare(filling)["input"].double()
    assert 0.1 <= values.min() < 0.11 and 0.29 < values.max() <= 0.3
