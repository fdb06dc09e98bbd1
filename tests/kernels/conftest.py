import importlib
from types import SimpleNamespace

import pytest
import torch

from runners.ops import OPS

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="session", params=["rust", pytest.param("triton", marks=needs_gpu)])
def ops(request):
    """A kernel library's ops, with the device that they run on."""
    module = importlib.import_module(f"runners.{request.param}_ops")
    return SimpleNamespace(device=module.DEVICES[0], **{op: getattr(module, op) for op in OPS})
