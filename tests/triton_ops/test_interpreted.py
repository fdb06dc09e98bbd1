"""Our kernels on the CPU, with shuffled programs and every access checked."""

import pytest

from tests.interpreter.subprocesses import interpreted
from tests.triton_ops.checks import BAD_BAGS, BAD_INDICES, DRAWN
from tests.triton_ops.scenarios import NAMES


@pytest.fixture(scope="module")
def outcomes():
    return interpreted("tests.triton_ops.checks")


@pytest.mark.parametrize("name", NAMES)
def test_every_path_of_the_kernel(outcomes, name):
    if name.endswith("bf16") and name != "rows-bf16":  # A plain copy computes nothing.
        assert outcomes[name].startswith("InterpreterLimit: Triton's interpreter computes bf16")
    else:
        assert outcomes[name] == "ok"


@pytest.mark.parametrize("seed", DRAWN)
def test_a_random_pass(outcomes, seed):
    assert outcomes[f"drawn-{seed}"] == "ok"


@pytest.mark.parametrize("op", ["index_select", "index_copy_", "index_add_"])
@pytest.mark.parametrize("kind", BAD_INDICES)
def test_a_bad_index_asserts_and_makes_no_stray_access(outcomes, op, kind):
    assert outcomes[f"{op}-{kind}"].endswith("device assertion failed: index out of range")


@pytest.mark.parametrize("kind", BAD_BAGS)
def test_bad_bags_assert_and_make_no_stray_access(outcomes, kind):
    cause = "index out of range" if kind == "index" else "offsets do not rise"
    assert f"device assertion failed: {cause}" in outcomes[f"bags-{kind}"]
