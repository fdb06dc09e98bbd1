"""Finds two fields of PyTorch's `TensorImpl`, which the extension reads on every call.

PyTorch exports no function for either, and asking by way of Python took a third of a small call.
Each is found by its values in tensors made to tell it from the others, so no layout is assumed.
"""

from collections.abc import Callable
from ctypes import c_uint64

import torch
from torch import Tensor

_WORDS = 26
"""PyTorch's build asserts that a `TensorImpl` is no larger."""


def positions() -> tuple[int, int]:
    """Which words hold a tensor's dispatch keys, and the address of its version counter."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        with torch.inference_mode(False):
            plain = torch.empty(1, dtype=torch.complex64, device="cpu")
            conjugate, same_counter, own_counter = plain.conj(), plain.detach(), plain.data
        with torch.inference_mode():
            no_counter = torch.empty_like(plain)

    def has_keys(at: int) -> bool:
        tensors = (plain, conjugate, no_counter)
        return all(_word(t, at) == torch._C._dispatch_keys(t).raw_repr() for t in tensors)

    def has_counter(at: int) -> bool:
        shared = _word(same_counter, at) == _word(plain, at) != _word(own_counter, at)
        return shared and _word(no_counter, at) == 0 != _word(own_counter, at)

    return _first(has_keys), _first(has_counter)


def _word(tensor: Tensor, at: int) -> int:
    with torch._C.DisableTorchFunction():
        return c_uint64.from_address(tensor._cdata + 8 * at).value


def _first(fits: Callable[[int], bool]) -> int:
    for at in filter(fits, range(_WORDS)):
        return at
    raise ImportError("this torch is too new; upgrade stridebench")
