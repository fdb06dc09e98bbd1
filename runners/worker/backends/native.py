"""A shared library with the interface of `stridebench.h`, as a backend."""

import ctypes
import weakref
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor

from runners.kernels.calls import Call
from runners.ops import OPS, Op
from runners.ops.layout import DTYPES
from runners.ops.reductions import axes_of
from runners.ops.reversal import forwards
from runners.worker.backends.spelling import numbers_as_tensors
from runners.worker.operands import Backwards, forward_tensor, layout_with_signs
from runners.worker.protocol import CellFailure

_CPU, _UNSUPPORTED = 1, 1
_CODES = {"int": 0, "u8": 1, "float": 2, "bf16": 4, "complex": 5, "bool": 6}


class _Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        *(("threads", c_int64), ("plan", c_void_p)),
        *(("free_plan", ctypes.CFUNCTYPE(None, c_void_p)), ("message", ctypes.c_char * 1024)),
    )


class Library(ModuleType):
    TAKES_BACKWARDS = True

    def __init__(self, path: Path) -> None:
        super().__init__(path.name)
        self.threads, self.symbols = 1, ctypes.CDLL(str(path))
        found = [op for op in OPS.values() if hasattr(self.symbols, f"sb_{op.name}")]
        if not found:
            advice = 'include stridebench.h, whose prototypes are extern "C"'
            raise CellFailure("error", f"{path.name} exports no function like `sb_mul`; {advice}")
        vars(self).update({op.name: Function(self, op) for op in found})

    def set_num_threads(self, threads: int) -> None:
        self.threads = threads


class Function:
    def __init__(self, library: Library, op: Op) -> None:
        self.library, self.op = library, op

    def bind(self, *by_position: Any, **named: Any) -> "Bound":
        """Describes the tensors and plans, once, so that no Python stands in the timed call."""
        arguments = dict(zip(self.op.parameters, by_position, strict=False)) | named
        if self.op.target not in arguments:
            raise NotImplementedError("a native backend always writes into `out`")
        if any(index is None for index in arguments.get("indices", ())):
            if any(
                isinstance(each, Backwards) for each in (*arguments.values(), *arguments["indices"])
            ):
                raise NotImplementedError("whole axes among `indices` need forward strides")
            from runners.kernels.regions.invocations import indexed_axes_first

            arguments = indexed_axes_first(Call(self.op, arguments))
        return Bound(self, numbers_as_tensors(self.op, arguments))


class Bound:
    def __init__(self, function: Function, arguments: dict[str, Any]) -> None:
        from runners._native import Loop

        self._op, self._arguments, self._kept = function.op, arguments, list[Any]()
        self._call = _Call(threads=function.library.threads)
        weakref.finalize(self, _free_plan, self._call)

        def loop(prefix: str, with_data: bool) -> Loop:
            symbol = getattr(function.library.symbols, f"{prefix}{self._op.name}")
            return Loop(ctypes.cast(symbol, c_void_p).value or 0, self._words(with_data))

        if hasattr(function.library.symbols, f"sb_plan_{self._op.name}"):
            self._check(loop("sb_plan_", with_data=False)(1))
        self._loop = loop("sb_", with_data=True)

    def __call__(self, calls: int = 1) -> None:
        if status := self._loop(calls):
            self._check(status)

    repeat = __call__

    def _check(self, status: int) -> None:
        if status:
            message = " ".join(self._call.message.decode(errors="replace").split())
            reason = message or f"sb_{self._op.name} returned {status}"
            raise CellFailure("unsupported" if status == _UNSUPPORTED else "error", reason)

    def _words(self, with_data: bool) -> list[int]:
        """The C function's arguments."""
        words = [ctypes.addressof(self._call)]
        first = layout_with_signs(next(iter(self._arguments.values())))
        for name, role in self._op.roles.items():
            value = self._arguments[name]
            if role == "dim":
                words.append(value % max(len(first.shape), 1))
            elif role in ("flag", "keepdim") or (value is None and role != "dims"):
                words.append(int(value or 0))
            else:
                if role in ("reduce", "mode"):
                    self._kept.append(ctypes.create_string_buffer(value.encode()))
                elif role == "dims":
                    value = axes_of(first, value)
                    self._kept.append((c_int64 * (len(value) + 1))(*value))
                else:
                    tensors = value if role == "indices" else [value]
                    described = (_described(tensor, with_data) for tensor in tensors)
                    self._kept.append((_Tensor * len(tensors))(*described))
                words.append(ctypes.addressof(self._kept[-1]))
                words += [len(value)] if role in ("indices", "dims") else []
        return words


def _described(operand: Tensor | Backwards, with_data: bool) -> _Tensor:
    layout = layout_with_signs(operand)
    if layout.conj or layout.neg:
        raise NotImplementedError("DLPack cannot describe a conjugate or negative view")
    dtype, rank = DTYPES[layout.dtype], len(layout.shape)
    shape, strides = ((c_int64 * (rank + 1))(*each) for each in (layout.shape, layout.strides))
    code = _CODES.get(layout.dtype, _CODES[dtype.kind])
    lowest = forward_tensor(operand).data_ptr()
    data = lowest + forwards(layout)[1] * dtype.size if with_data else None
    return _Tensor(data, (_CPU, 0), rank, code, 8 * dtype.size, 1, shape, strides, 0)


def _free_plan(call: _Call) -> None:
    if call.free_plan:
        call.free_plan(call.plan)
