"""The memory that a launch may touch: its tensors, and those whose addresses it is handed."""

import gc
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from runners.worker.interpreter.ledger import Extent


def extents(arguments: Mapping[str, Any]) -> dict[str, Extent]:
    found = {}
    for name, value in _leaves(arguments):
        if isinstance(value, torch.Tensor):
            last = sum((n - 1) * s for n, s in zip(value.shape, value.stride(), strict=True))
            start, size = value.data_ptr(), value.element_size()
            found[name] = Extent(start, start + (last + 1) * size * (value.numel() > 0), size)
    return found


def pointed_at(arguments: Mapping[str, Any]) -> dict[str, Extent]:
    """The storages of live tensors that an integer argument, or a table of them, points into."""
    # Storages may nest, and an address belongs to the smallest. Its widest view names the offsets.
    live = sorted(_live_tensors(), key=lambda t: (t.untyped_storage().nbytes(), -t.element_size()))
    found: dict[str, Extent] = {}
    waiting = list(_leaves(arguments))
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, torch.Tensor) and value.dtype in (torch.int64, torch.uint64):
            addresses, label = value.numpy().astype(np.int64).ravel(), "*{}[{}]"
        elif isinstance(value, int) and 0 < value < 1 << 63:
            addresses, label = np.array([value]), "*{}"
        else:
            continue
        for tensor in live:
            start = (storage := tensor.untyped_storage()).data_ptr()
            extent = Extent(start, start + storage.nbytes(), tensor.element_size())
            inside = (extent.start <= addresses) & (addresses < extent.end)
            if inside.any() and extent not in found.values():
                found[pointer := label.format(name, inside.argmax())] = extent
                waiting.append((pointer, tensor))
            addresses[inside] = -1
    return found


def _live_tensors() -> Iterator[torch.Tensor]:
    for thing in gc.get_objects():
        plain = type(thing) is torch.Tensor or type(thing) is torch.nn.Parameter
        if plain and thing.is_cpu and thing.layout == torch.strided:
            yield thing


def _leaves(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in arguments.items():
        if isinstance(value, tuple):
            yield from _leaves({f"{name}[{at}]": item for at, item in enumerate(value)})
        elif hasattr(value, "base"):  # a tensor descriptor, or a reinterpreted tensor
            yield name, value.base
        else:
            yield name, getattr(value, "value", value)  # a constexpr holds its value
