from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

from runners.worker.traffic import effective_bytes

ROW = 8 * 8
"""`x` and `y` are ten rows of this many bytes, and `i` is three indices that name two of them."""
ALL, INDEX = 10 * ROW, 3 * 8
SPARSE = torch.eye(10, dtype=torch.float64).to_sparse()


@dataclass
class Pair:
    first: object
    second: object


def arguments():
    x = torch.arange(80.0, dtype=torch.float64).view(10, 8)
    return x, x + 1, torch.tensor([1, 4, 1])


def assign(x, key, value):
    x[key] = value


def twice(value):
    return value, value.T, value[:3]


def overwritten_first(x, y, i):
    x[:5] = 0
    return x * 2


def dead(x, y, i):
    y.exp()
    return x * 2


def changed_index(x, y, i):
    rows = x[i]
    i.zero_()
    return rows


CASES = {
    "a view is free": (lambda x, y, i: x.T[2:].unsqueeze(0), 0),
    "one input used twice": (lambda x, y, i: x * x, 2 * ALL),
    "overlapping slices": (lambda x, y, i: x[1:] - x[:-1], ALL + 9 * ROW),
    "interleaved slices": (lambda x, y, i: x[:, ::2] * x[:, 1::2], ALL + ALL // 2),
    "a slice of the result": (lambda x, y, i: (x + y).relu()[:2], 6 * ROW),
    "a column of the result": (lambda x, y, i: (x * y[:1])[:, 3], 80 + 8 + 80),
    "rows of the result": (lambda x, y, i: (x * y)[i], 4 * ROW + INDEX + 3 * ROW),
    "a part of a gather": (lambda x, y, i: x[i][:1], ROW + 8 + ROW),
    "a part of a concatenation": (lambda x, y, i: torch.cat([x, y])[8:11], 6 * ROW),
    "a real part": (lambda x, y, i: (x.view(torch.complex128) * 1j).real, ALL + ALL // 2),
    "a reduction": (lambda x, y, i: x.sum(1), ALL + 80),
    "a matrix product": (lambda x, y, i: x @ y.T, 2 * ALL + 800),
    "two results of one op": (lambda x, y, i: x.max(1), ALL + 2 * 80),
    "a narrower dtype": (lambda x, y, i: x.to(torch.uint8), ALL + 80),
    "a mask made inside": (lambda x, y, i: x[y[:, 0] > 60], 80 + 4 * ROW),
    "a masked fill": (lambda x, y, i: x.masked_fill_(y > 78, 0), ALL + 16),
    "a bag": (lambda x, y, i: F.embedding_bag(i[None], x), 2 * ROW + INDEX + ROW),
    "only a shape": (lambda x, y, i: torch.zeros_like(x), ALL),
    "a literal": (lambda x, y, i: x * torch.tensor([2.0] * 8), 2 * ALL),
    "aliased outputs": (lambda x, y, i: twice(x * 2), 2 * ALL),
    "nested outputs": (lambda x, y, i: {"a": [Pair(x * 2, (y * 2, None))], "n": 1}, 4 * ALL),
    "an update in place": (lambda x, y, i: x.mul_(y), 3 * ALL),
    "an update of a slice": (lambda x, y, i: x[:2].add_(1), 4 * ROW),
    "an assignment": (lambda x, y, i: assign(x, i, y[:3]), 3 * ROW + INDEX + 2 * ROW),
    "a fill at indices": (lambda x, y, i: x.index_fill_(0, i, 0), INDEX + 2 * ROW),
    "a scaled sum": (lambda x, y, i: x.index_add_(0, i, y[:3], alpha=2), 7 * ROW + INDEX),
    "out=": (lambda x, y, i: torch.exp(x, out=y), 2 * ALL),
    "a value for Python": (lambda x, y, i: y * 2 if x[0].sum() > 0 else y, ROW + 2 * ALL),
    "a list for Python": (lambda x, y, i: x[i.tolist()[0]] * 2, INDEX + 2 * ROW),
    "what is overwritten is not read": (overwritten_first, 5 * ROW + 5 * ROW + ALL),
    "a detour through NumPy": (lambda x, y, i: torch.from_numpy(x.numpy() * 2), 2 * ALL),
    "a sparse matrix": (lambda x, y, i: SPARSE.mul(2) @ x, 10 * (16 + 8) + 2 * ALL),
    "unused work": (dead, 2 * ALL),
    "an index that changes later": (changed_index, 5 * ROW + 2 * INDEX),
}


@pytest.mark.parametrize(("function", "expected"), CASES.values(), ids=CASES)
def test_bytes(function, expected):
    args = arguments()
    assert effective_bytes(function, *args) == expected
    torch.testing.assert_close(args, arguments(), rtol=0, atol=0)


def test_arguments_that_alias_count_once():
    x = arguments()[0]
    assert effective_bytes(torch.mul, x[:6], x[4:]) == ALL + 6 * ROW


def test_a_module_counts_the_parameters_that_it_reaches():
    table = torch.nn.Embedding(1000, 8, dtype=torch.float64)
    assert effective_bytes(table, arguments()[2]) == 2 * ROW + INDEX + 3 * ROW


def test_a_modules_state_is_left_as_it_was():
    norm = torch.nn.BatchNorm1d(8, dtype=torch.float64)
    before = {name: value.clone() for name, value in norm.state_dict().items()}
    effective_bytes(norm, arguments()[0])
    torch.testing.assert_close(norm.state_dict(), before, rtol=0, atol=0)


def test_arguments_are_restored_when_the_function_raises():
    def failing(x):
        x.zero_().t_()
        raise KeyError

    x = arguments()[0].requires_grad_()
    with pytest.raises(KeyError):
        effective_bytes(failing, x)
    assert torch.equal(x, arguments()[0])
    assert x._version == 0
