from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from configs import regions as shipped
from runners import rust_ops
from runners.kernels.regions.graph import trace
from runners.kernels.regions.slots import plan_slots
from runners.kernels.storage import storage_of
from runners.worker import regions
from runners.worker.backends import numpy_views, torch_eager
from runners.worker.watching import Watcher


def arguments():
    x = torch.arange(48.0).view(6, 8)
    return x, x.flip(0) - 20, torch.tensor([4, 0, 5, 2, 1, 3])


def assign(x, key, value):
    x[key] = value
    return x


def wide(i):
    return i[:, None].expand(6, 8)


def as_complex(x):
    return torch.view_as_complex(x.view(6, 4, 2))


def cube(x):
    return x.view(2, 6, 2, 2)


# Each with the number of passes that it fuses to.
SPELLINGS = {
    "x[i]": (lambda x, y, i: x[i] * y, 1),
    "negative indices": (lambda x, y, i: x[torch.tensor([-1, 0])] * 2, 2),
    "embedding": (lambda x, y, i: 3 * F.embedding(i.view(2, 3), x), 1),
    "two reads": (lambda x, y, i: x.index_select(0, i) * y.gather(0, wide(i)), 1),
    "mul_": (lambda x, y, i: x[i].mul_(y), 1),
    "mul_, then a sum": (lambda x, y, i: y.index_add_(0, i, x[i].mul_(x)), 1),
    "an input scaled in place": (lambda x, y, i: y.mul_(x[i]), 1),
    "three factors": (lambda x, y, i: x[i] * y * 2, 1),
    "zeros": (lambda x, y, i: torch.zeros(6, 8).index_add_(0, i, x[i] * y), 2),
    "zeros, out of place": (lambda x, y, i: torch.zeros_like(x).index_add(0, i, x[i] * y), 2),
    "new_zeros": (lambda x, y, i: x.new_zeros(6, 8).scatter_add_(0, wide(i), x * y), 2),
    "full": (lambda x, y, i: torch.full_like(x, 7).scatter(0, wide(i), x * y), 2),
    "empty": (lambda x, y, i: torch.empty_like(x).index_copy_(0, i, x * y), 1),
    "zero_": (lambda x, y, i: y.zero_().index_put_((i,), x * x, accumulate=True), 2),
    "clone": (lambda x, y, i: y.clone().index_copy_(0, i, x * y), 2),
    "a maximum": (lambda x, y, i: y.scatter_reduce_(0, wide(i), x[i], "amax"), 1),
    "a maximum of products": (lambda x, y, i: y.scatter_reduce_(0, wide(i), x * x, "amax"), 1),
    "a mean": (lambda x, y, i: y.scatter_reduce_(0, wide(i), x * x, "mean"), 4),
    "a scalar source": (lambda x, y, i: x.scatter_(1, i[:, None], 5), 1),
    "index_fill_": (lambda x, y, i: x.index_fill_(-1, i, 5), 1),
    "x[:, i] = v": (lambda x, y, i: assign(cube(x), (slice(None), i), cube(y) * 2), 1),
    "x[:, i] = row": (lambda x, y, i: assign(x, (slice(None), i.view(2, 3)), y[0, :3]), 1),
    "x[i] = 0": (lambda x, y, i: assign(x, i[:2], 0.0), 1),
    "x[a:b] = v": (lambda x, y, i: assign(x, slice(2, 4), y[i[:2]] * 2), 1),
    "x[a:b] *= w": (lambda x, y, i: assign(x, slice(2), x[:2].mul_(y[0])), 1),
    "x[i] *= w": (lambda x, y, i: assign(x, i, x[i].mul_(y)), 2),
    "indices apart": (lambda x, y, i: cube(x)[:, i[[0, 1]], :, [1, 0]] * 2, 4),
    "a transpose between": (lambda x, y, i: x[i].T * y.T, 1),
    "a reshape between": (lambda x, y, i: x[i].view(2, 3, 2, 4) * y.view(2, 3, 2, 4), 1),
    "a reshape that no strides follow": (lambda x, y, i: x[i].view(8, 6).T * y, 2),
    "a broadcast between": (lambda x, y, i: x[i].unsqueeze(1).expand(6, 6, 8) * y, 1),
    "a copying reshape": (lambda x, y, i: x.T.reshape(48) * y.view(48), 1),
    "view_as_complex": (lambda x, y, i: as_complex(x[i]) * as_complex(y).conj(), 1),
    "view_as_real": (
        lambda x, y, i: y.index_add_(0, i, torch.view_as_real(as_complex(x) * 1j).flatten(1)),
        1,
    ),
    "a conjugate product": (lambda x, y, i: (as_complex(x) * as_complex(y)).conj().clone(), 1),
    "a computed index": (lambda x, y, i: x[i[i]] * y, 2),
    "a value that is also returned": (lambda x, y, i: ((rows := x[i]) * y, rows), 2),
    "a value read twice": (lambda x, y, i: (rows := x[i]) * rows, 1),
    "a write to what was read": (lambda x, y, i: x.index_add_(0, i.view(6), x[i] * y), 2),
    "a write between": (lambda x, y, i: (x[i], x.zero_())[0] * y, 3),
    "a write to the index between": (lambda x, y, i: (x[i], i.zero_())[0] * y, 3),
    "nothing to do": (lambda x, y, i: (x[i[:0]] * 2, x.T), 0),
}


@pytest.mark.parametrize(("function", "passes"), SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_give_eagers_results_in_as_few_passes_as_is_safe(verify, function, passes):
    expected_args = arguments()
    expected = function(*expected_args)
    for backend in (numpy_views, rust_ops):
        args = arguments()
        bound = regions.bind(function, args, backend)
        outputs = bound(*args)
        torch.testing.assert_close((outputs, args), (expected, expected_args), rtol=0, atol=0)
        assert verify(function, arguments(), args, outputs) is None
    assert len(bound.launches) == passes


@pytest.mark.parametrize(
    ("function", "shapes", "passes"),
    [
        (shipped.message_passing, [(9, 4), 7, 7, (7, 1)], 2),
        (shipped.expert_combine, [(9, 4), (7, 4), 7, (7,)], 1),
        (shipped.scaled_embedding, [(9, 5), 7], 1),
        (shipped.rope_kv_write, [(2, 3, 9, 4), (2, 7, 3, 4), (9, 2, 2), 7], 1),
    ],
)
def test_the_shipped_regions_need_no_temporaries(function, shapes, passes):
    torch.manual_seed(0)
    args = [torch.randperm(n) if isinstance(n, int) else torch.randn(n) for n in shapes]
    expected = function(*(tensor.clone() for tensor in args))
    bound = regions.bind(function, args, rust_ops)
    torch.testing.assert_close(bound(*args), expected)
    assert (len(bound.launches), bound.plan.temp_bytes) == (passes, 0)


@pytest.mark.parametrize("rows", [slice(None), slice(5)])
def test_a_bad_index_is_an_error_even_if_its_row_is_never_used(rows):
    x, y, i = args = arguments()
    i[5] = 6
    bound = regions.bind(lambda x, y, i: y[rows].mul_(x[i][rows]), args, rust_ops)
    with pytest.raises(IndexError):
        bound(x, y, i)
    assert torch.equal(y, arguments()[1])


def test_a_call_allocates_no_tensor():
    class Allocations(Watcher):
        def around(self, operator, execute):
            result = execute()
            made.extend(operator.targets(result)[len(operator.written) :])
            return result

    def function(x, y, i):
        return torch.zeros_like(x).index_add(0, i, x[i] * y * 2 * x)

    args = arguments()
    for backend in (numpy_views, rust_ops, torch_eager):
        made = []
        Allocations().call(regions.bind(function, args, backend), args)
        assert bool(made) == (backend is torch_eager)


def test_parameters_are_read_where_they_lie(backend):
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(6, 8)
            self.register_buffer("scale", torch.arange(20.0)[3:19:2])

        def forward(self, tokens):
            return {"rows": self.table(tokens) * self.scale[None]}

    module, tokens = Scaled(), arguments()[2]
    bound = regions.bind(module, [tokens], backend)
    module.scale += 1
    torch.testing.assert_close(bound(tokens), module(tokens))


def test_arguments_unlike_the_traced_ones_are_refused(backend):
    x, y, _ = arguments()
    bound = regions.bind(torch.mul, [x, y.clone()], backend)
    with pytest.raises(ValueError, match="laid out"):
        bound(x, y.T.contiguous().T)
    with pytest.raises(ValueError, match="share memory"):
        bound(x, x)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x, y, i: (x[i].sin() + y).cumsum(0), "sin, cumsum"),
        (lambda x, y, i: x.index_add(0, i, y, alpha=2), "index_add"),
        (lambda x, y, i: x.to(torch.int16), "_to_copy .*int16"),
        (lambda x, y, i: x[x > 3], "index"),
        (lambda x, y, i: x * y[0, 0].item(), "_local_scalar_dense"),
    ],
)
def test_other_ops_are_unsupported_by_name(function, named, backend):
    with pytest.raises(NotImplementedError, match=named):
        regions.bind(function, arguments(), backend)


def test_a_number_that_the_dtype_cannot_hold_is_not_rounded_to_it(backend):
    x = torch.full((3,), 1e-3, dtype=torch.float16)
    assert torch.equal(regions.bind(lambda x: x * 1e5, [x], backend)(x), x * 1e5)


def test_a_backend_needs_only_the_ops_of_the_graph():
    only_mul, args = SimpleNamespace(mul=torch.mul, KERNELS={}), arguments()
    assert torch.equal(regions.bind(torch.mul, args[:2], only_mul)(*args[:2]), args[0] * args[1])
    with pytest.raises(NotImplementedError, match="`index_select`"):
        regions.bind(lambda x, y, i: x.index_select(0, i) * y, args, only_mul)


def test_control_flow_on_values_runs_in_eager_only(backend):
    def function(x, y, i):
        return x * y if x.sum() > 0 else y

    assert regions.bind(function, arguments(), torch_eager) is function
    assert regions.account(function, arguments()).temp_bytes is None
    with pytest.raises(NotImplementedError, match=r"cannot be traced: its control flow"):
        regions.bind(function, arguments(), backend)


def test_each_value_has_its_role():
    two = torch.tensor(2.0)

    def function(x, y, i):
        y.index_add_(0, i, x * two)
        return x[i]

    graph = trace(function, arguments())
    places = plan_slots(graph, graph.steps).places
    roles = [[places[storage_of(value)].role for value in step.tensors] for step in graph.steps]
    assert roles == [
        ["input", "constant", "temporary"],
        ["mutated", "input", "temporary"],
        ["input", "input", "output"],
    ]


@pytest.mark.parametrize(
    ("function", "slots", "values"),
    [
        (lambda x, y, i: x * y * y * y * y * y, 2, 4),
        (lambda x, y, i: (first := (x * y).T) * (first * 2 * 2 * 2), 3, 4),
        (lambda x, y, i: x.sort().values * y, 3, 3),
    ],
    ids=["a chain", "a view keeps its base", "values and 8-byte indices of one node"],
)
def test_temporaries_are_reused_after_their_last_reader(function, slots, values):
    account, size = regions.account(function, arguments()), arguments()[0].nbytes
    assert (account.temp_bytes, account.temp_bytes_no_reuse) == (slots * size, values * size)


@pytest.mark.parametrize("captured", [True, False])
def test_sparse_matrices_are_counted_and_checked_but_not_lowered(verify, captured, backend):
    matrix = torch.eye(6).to_sparse()

    def function(x, y, i):
        edges = torch.stack([i, i])
        made = torch.sparse_coo_tensor(edges, y[:, 0], (6, 6), check_invariants=False)
        return torch.sparse.mm(matrix if captured else made, x)

    args = arguments()
    assert regions.account(function, args).traffic.written == args[0].nbytes
    assert verify(function, args, args, function(*args)) is None
    assert verify(function, args, args, function(*args) + 1)
    with pytest.raises(NotImplementedError, match="sparse"):
        regions.bind(function, args, backend)
