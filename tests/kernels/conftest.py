import importlib
from types import SimpleNamespace

import pytest
import torch

from runners.ops import OPS
from tests.kernels import oracle

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="session", params=["rust", pytest.param("triton", marks=needs_gpu)])
def ops(request):
    """A kernel library's ops, with the device that they run on."""
    module = importlib.import_module(f"runners.{request.param}_ops")
    return SimpleNamespace(device=module.DEVICES[0], **{op: getattr(module, op) for op in OPS})


@pytest.fixture(scope="session", params=["oracle", "rust", pytest.param("triton", marks=needs_gpu)])
def library(request):
    """Like `ops`, and also with no engine, which tells a fault of the lowering from theirs."""
    module = (
        None
        if request.param == "oracle"
        else importlib.import_module(f"runners.{request.param}_ops")
    )
    kernels, device = (module.KERNELS, module.DEVICES[0]) if module else (oracle.KERNELS, "cpu")
    return SimpleNamespace(
        device=device, **{name: kernels.function(op) for name, op in OPS.items()}
    )
