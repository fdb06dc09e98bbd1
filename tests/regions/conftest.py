import pytest

from runners import rust_ops
from runners.worker.backends import numpy_views


@pytest.fixture(params=[rust_ops, numpy_views], ids=["fused", "op by op"])
def backend(request):
    return request.param
