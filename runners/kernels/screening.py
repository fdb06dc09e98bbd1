"""Which calls a kernel can simply run: those on plain memory, with nothing that traces them."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import index, or_
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

from runners.ops import OperandError
from runners.ops.op import Role

_INDIFFERENT = reduce(
    or_,
    (
        DispatchKeySet(getattr(DispatchKey, name))
        for name in (
            *("AutogradFunctionality", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView"),
            *("AutocastCPU", "AutocastCUDA", "BackendSelect", "Conjugate", "Negative"),
            *("PythonDispatcher", "PythonTLSSnapshot"),
        )
    ),
)
"""Dispatch keys that ask nothing of us, or that are seen to elsewhere. Any other one, known today
or not, means that PyTorch must handle the call."""

_NUMBERS = (int, float, complex, torch.SymBool, torch.SymInt, torch.SymFloat)


def operands(
    roles: Mapping[str, Role], arguments: Sequence[Any]
) -> tuple[list[Any], dict[str, Tensor]]:
    """The arguments with their types checked and made exact, and the tensors among them."""
    if len(arguments) != len(roles):
        raise TypeError(f"there must be {len(roles)} arguments, not {len(arguments)}")
    tensors: dict[str, Tensor] = {}

    def checked(name: str, role: str, value: Any) -> Any:
        if role == "dims":
            if isinstance(value, list | tuple):
                return [checked(name, "dim", item) for item in value]
            return None if value is None else checked(name, "dim", value)
        if role == "operand" and isinstance(value, np.generic) and not isinstance(value, _NUMBERS):
            value = value.item()
        if role == "operand" and isinstance(value, _NUMBERS):
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                raise OperandError(name, f"{value} does not fit in 64 bits; pass it as a float")
            return value
        if role in ("dim", "flag", "keepdim"):
            if isinstance(value, Tensor) or not hasattr(value, "__index__"):
                raise OperandError(name, f"cannot be a {type(value).__name__}")
            if role == "dim" and isinstance(value, bool):
                raise OperandError(name, "must be an int, not bool")
            return index(value) if role == "dim" else bool(value)
        if role in ("reduce", "mode"):
            if not isinstance(value, str):
                raise OperandError(name, f"must be a string, not {type(value).__name__}")
        elif role == "indices":
            if not isinstance(value, list | tuple):
                raise OperandError(name, "must be a list of index tensors, one for each axis")
            return [checked(f"{name}[{at}]", "item", item) for at, item in enumerate(value)]
        elif isinstance(value, Tensor):
            tensors[name] = value
        elif value is not None or role not in ("out", "item", "offsets", "weights"):
            wanted = "a tensor or a number" if role == "operand" else "a tensor"
            raise OperandError(name, f"must be {wanted}, not {type(value).__name__}")
        return value

    return list(map(checked, roles, roles.values(), arguments)), tensors


def refuse_unsupported(tensors: Mapping[str, Tensor]) -> None:
    """Refuses what no route can serve: a derivative, or a tensor that has no strides."""
    with torch._C.DisableTorchFunction():
        for name, tensor in tensors.items():
            if tensor.is_nested:
                raise OperandError(name, "is nested; call the op on each tensor of its unbind()")
            if tensor.layout != torch.strided:
                raise OperandError(name, f"is {tensor.layout}; call to_dense() on it")
            if tensor.requires_grad and torch.is_grad_enabled():
                reason = (
                    "requires grad, and these kernels record none; detach() it or use no_grad()"
                )
                raise OperandError(name, reason)
            if (
                forward_ad._current_level >= 0
                and forward_ad.unpack_dual(tensor).tangent is not None
            ):
                raise OperandError(name, "has a tangent, and these kernels carry none; detach() it")


def refuse_inference(name: str, target: Tensor) -> None:
    """As PyTorch does: such a tensor has no version by which autograd could notice a write."""
    if target.is_inference() and not torch.is_inference_mode_enabled():
        reason = "was made in inference mode; write to it in that mode, or to a clone"
        raise OperandError(name, reason)


def interceptor(tensors: Mapping[str, Tensor], onlookers: bool = True) -> tuple[str, str] | None:
    """An operand that PyTorch's dispatcher would not take straight to a kernel, and why not.

    Without `onlookers`, dispatch modes count only if they fake, trace or functionalize.
    """
    included = torch._C._dispatch_tls_local_include_set()
    tracers = map(torch._C._get_dispatch_mode, torch._C._TorchDispatchModeKey.__members__.values())
    if not onlookers and all(mode is None for mode in tracers):
        included = included.remove(DispatchKey.Python)
    ignored = torch._C._dispatch_tls_local_exclude_set() | _INDIFFERENT
    for name, tensor in tensors.items():
        key = ((torch._C._dispatch_keys(tensor) | included) - ignored).highestPriorityTypeId()
        if key not in (DispatchKey.CPU, DispatchKey.CUDA):
            return name, key.name
    return None


def is_overridden(tensors: Mapping[str, Tensor]) -> bool:
    """Whether a subclass or a mode has a `__torch_function__` that should see the call."""
    if torch._C._is_torch_function_mode_enabled():
        # A default device is a mode too, but it only concerns the making of tensors.
        modes = torch.overrides._get_current_function_mode_stack()
        if not all(type(mode) is DeviceContext for mode in modes):
            return True
    plain = (Tensor, torch.nn.Parameter)
    return torch._C._is_torch_function_enabled() and any(
        type(tensor) not in plain for tensor in tensors.values()
    )
