"""Which tensors share memory, and views of that memory."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

Storage = StorageWeakRef
"""Names a storage without keeping its memory. No later storage can take the same name."""

_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}


def storage_of(tensor: Tensor) -> Storage:
    return Storage(tensor.untyped_storage())


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in any nesting of sequences, mappings and dataclasses, in order.

    A sparse tensor stands for the dense ones that it is made of.
    """
    if isinstance(value, Tensor) and value.layout in _SPARSE_PARTS:
        yield from (getattr(value, part)() for part in _SPARSE_PARTS[value.layout])
    elif isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from tensors_in([getattr(value, field.name) for field in fields(value)])


def with_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of any nested `value`, with each tensor put through `change`."""
    return deepcopy(value, {id(tensor): change(tensor) for tensor in tensors_in(value)})


def unexpanded(tensor: Tensor) -> Tensor:
    """`tensor` with each broadcast axis cut to one element, so that it can be written."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def placed_like(view: Tensor, memory: torch.UntypedStorage) -> Tensor:
    """A tensor that lies in `memory` as `view` lies in its own storage."""
    tensor = torch.empty(0, dtype=view.dtype, device=memory.device)
    tensor.set_(memory, view.storage_offset(), view.shape, view.stride())
    tensor = tensor.conj() if view.is_conj() else tensor
    return torch._neg_view(tensor) if view.is_neg() else tensor
