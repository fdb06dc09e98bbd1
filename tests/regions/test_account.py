import pytest
import torch

from configs.regions import expert_combine
from runners.worker import regions

TABLE, ROWS, INDEX, WEIGHTS = 512_000, 51_200, 800, 800


def test_the_counts_of_a_read_and_a_product():
    args = [torch.ones(1000, 64).double(), torch.arange(100), torch.ones(100, 1).double()]
    assert regions.account(lambda t, i, w: t[i] * w, args) == regions.Account(
        traffic=(ROWS + INDEX + WEIGHTS, ROWS, 0),
        naive_bytes=TABLE + INDEX + WEIGHTS + ROWS,
        unfused_bytes=(2 * ROWS + INDEX) + (2 * ROWS + WEIGHTS),
        temp_bytes=ROWS,
        temp_bytes_no_reuse=ROWS,
        mutated=(),
        wrapping={1: 1000},
        plain=True,
    )


@pytest.mark.parametrize("function", [expert_combine, lambda *args: expert_combine(*args).ndim])
def test_an_updated_argument_is_an_output_once_whether_or_not_it_is_returned(function):
    hidden = torch.zeros(1000, 64).double()
    args = [hidden, torch.ones(100, 64).double(), torch.arange(100), torch.ones(100).double()]
    account = regions.account(function, args)
    assert account.traffic == (2 * ROWS + INDEX + WEIGHTS, ROWS, ROWS)
    assert account.naive_bytes == 2 * TABLE + ROWS + INDEX + WEIGHTS
    assert account.mutated == (0,)
    assert not hidden.any()


STATE = torch.zeros(3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: x, "fails in eager PyTorch .*missing 1 required"),
        (lambda x: x.view(2), "fails in eager PyTorch .*invalid for input of size 3"),
        (lambda x: STATE.add_(x), "pass that in `args`"),
        (lambda x: x * torch.rand(3), "draws random numbers"),
        (lambda x: (x * 2).shape, "nothing to check"),
    ],
)
def test_functions_that_cannot_be_measured_say_why(function, message):
    with pytest.raises(regions.RegionError, match=message):
        regions.account(function, [torch.ones(3)])
    assert not STATE.any()
