import pytest
import torch

from runners.worker import regions

SOURCE = """
import torch

SIZE = 3

class Table(torch.nn.Embedding):
    def __init__(self):
        super().__init__(10, SIZE)

instance = torch.nn.Sequential(Table(), torch.nn.Dropout())

def double(x):
    return x * 2
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(SOURCE)
    return path


def test_functions_come_from_files_and_modules(file):
    assert regions.load(f"{file}:double")(4) == 8
    assert regions.load("torch:relu") is torch.relu


@pytest.mark.parametrize("name", ["Table", "instance"])
def test_a_module_is_the_same_at_every_load_and_takes_the_dtype(file, name):
    first, second = (regions.load(f"{file}:{name}", torch.float64)(torch.arange(10)) for _ in "12")
    assert torch.equal(first, second)
    assert (first.dtype, first.requires_grad) == (torch.float64, False)


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (SOURCE, "duble", "model.py:duble does not exist; did you mean double?"),
        (SOURCE, "SIZE", "name a function or an nn.Module"),
        ("import no_such_module", "f", "cannot be imported .*no_such_module"),
        ("def f(:", "f", "cannot be imported .*SyntaxError"),
        ("raise SystemExit(3)", "f", "cannot be imported .*SystemExit"),
    ],
)
def test_what_cannot_be_loaded_says_why(file, source, name, message):
    file.write_text(source)
    with pytest.raises(regions.RegionError, match=message):
        regions.load(f"{file}:{name}")
