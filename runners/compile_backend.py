"""`torch.compile(model, backend="stridebench")`."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch

from runners.kernels.compiler import compiled
from runners.kernels.dispatch import Kernels


def stridebench(
    module: torch.fx.GraphModule, examples: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    return compiled(module, examples, _kernels, **settings)


def _kernels(device: torch.device) -> Kernels:
    library = import_module("runners.triton_ops" if device.type == "cuda" else "runners.rust_ops")
    kernels: Kernels = library.KERNELS
    return kernels
