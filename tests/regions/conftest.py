from importlib import import_module

import pytest

from runners import rust_ops
from runners.kernels.storage import tensors_in
from runners.worker.backends import numpy_views
from runners.worker.checking.accuracy import Standard
from tests.kernels.conftest import needs_gpu


@pytest.fixture(params=[rust_ops, numpy_views], ids=["fused", "op by op"])
def backend(request):
    return request.param


@pytest.fixture(params=["rust", pytest.param("triton", marks=needs_gpu)])
def fusing(request):
    return import_module(f"runners.{request.param}_ops")


@pytest.fixture
def verify():
    """Why some outputs and updated arguments cannot be the work of a function, if they cannot."""

    def problem(function, before, after, outputs):
        standard = Standard(function, before, range(len(before)))
        return standard.problem([*tensors_in(outputs), *after])

    return problem
