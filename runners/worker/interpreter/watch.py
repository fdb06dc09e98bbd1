"""Wraps the private parts of Triton's interpreter for the length of one launch.

The tests run these against each supported version of Triton.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter

from runners.worker.interpreter.extents import extents, pointed_at
from runners.worker.interpreter.findings import InterpreterLimit, KernelFault
from runners.worker.interpreter.ledger import Kind, Ledger

_BUILDER = interpreter.interpreter_builder
_NOT_THE_KERNEL = (str(Path(triton.__file__).parent), str(Path(__file__).parent))
_BF16 = "Triton's interpreter computes bf16 wrongly; check this kernel in f16, or on a GPU"
_CASTS = ("cast_impl", "create_fp_to_fp")
_ARITHMETIC = ("binary_op", "create_fma", "create_dot")
_PLAIN_INSIDE = {"create_atomic_load": 1, "create_atomic_store": 2, "create_atomic_poll": None}
"""Atomics that the interpreter makes of plain accesses, and where each has its mask."""


def run_watched(
    launch: Callable[..., None], shuffler: Random, executor: Any, /, *args: Any, **kwargs: Any
) -> None:
    """Stands in for the interpreter's `launch` of a grid."""
    arguments = dict(zip(executor.arg_names, args, strict=False)) | kwargs
    ledger = Ledger(executor.fn.__name__, extents(arguments), partial(pointed_at, arguments))
    watch = _Watch(ledger, shuffler)
    try:
        with watch.installed(), np.errstate(all="ignore"):
            launch(executor, *args, **kwargs)
    except interpreter.InterpreterError as error:
        cause: BaseException = error
        while isinstance(cause, interpreter.InterpreterError) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, KernelFault | InterpreterLimit):
            raise cause from None
        if isinstance(cause, NotImplementedError):
            raise InterpreterLimit(f"{cause}; check this kernel on a GPU") from None
        if isinstance(cause, AttributeError) and cause.obj is _BUILDER:
            lack = f"Triton's interpreter has no `{cause.name}`; check this kernel on a GPU"
            raise InterpreterLimit(lack) from None
        raise
    watch.ledger.check_races()
    # Raised last, because the addresses were still worth checking.
    if watch.computed_bf16:
        raise InterpreterLimit(_BF16)


class _Watch:
    def __init__(self, ledger: Ledger, shuffler: Random) -> None:
        self.ledger = ledger
        self.computed_bf16 = False
        self._shuffler = shuffler
        self._waiting: list[tuple[int, ...]] = []
        self._in_atomic = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        before: dict[str, Callable[..., None]] = {
            "set_grid_dim": self._shuffle,
            "create_masked_load": lambda ptrs, mask, *_, **__: self._touch("load", ptrs, mask),
            "create_masked_store": lambda ptrs, _, mask, *__: self._touch("store", ptrs, mask),
            "create_atomic_rmw": lambda _, at, new, on, sem, __: self._atomic(sem, at, on, new),
            "create_atomic_cas": lambda at, old, new, sem, _: self._atomic(sem, at, None, old, new),
            **dict.fromkeys(_CASTS, self._cast),
            **dict.fromkeys(_ARITHMETIC, self._compute),
        }
        replaced: dict[str, Any] = {
            name: _preceded(getattr(_BUILDER, name), hook) for name, hook in before.items()
        }
        replaced["create_masked_load"] = partial(_load_typed, replaced["create_masked_load"])
        for name, mask_at in _PLAIN_INSIDE.items():
            if hasattr(_BUILDER, name):  # Triton 3.6 has none of them
                replaced[name] = partial(self._as_atomic, getattr(_BUILDER, name), mask_at)
        with ExitStack() as stack:
            # The interpreter ignores device_assert unless `debug` is set.
            options = replace(_BUILDER.options, debug=True, sanitize_overflow=False)
            replaced |= {"set_grid_idx": self._next_program, "create_assert": self._assert}
            stack.enter_context(patch.multiple(_BUILDER, options=options, **replaced))
            # Triton 3.6 has no bf16 constants at all.
            stack.enter_context(patch.object(_BUILDER, "get_bf16", _bf16_constant, create=True))
            stack.enter_context(patch.object(interpreter.TensorHandle, "get_element_ty", _element))
            patch_language = _once_a_module(interpreter._patch_lang)
            stack.enter_context(patch.object(interpreter, "_patch_lang", patch_language))
            yield

    def _shuffle(self, *grid: int) -> None:
        ascending = list(np.ndindex(*grid))
        order = self._shuffler.sample(ascending, len(ascending))
        # Taken from the end. A small grid must not come out in the one order that hides a bug.
        self._waiting = ascending if order[::-1] == ascending else order

    def _next_program(self, *_: int) -> None:
        _BUILDER.grid_idx = self._waiting.pop()
        self.ledger.begin(_BUILDER.grid_idx)

    def _touch(self, kind: Kind, pointers: Any, mask: Any) -> None:
        active = np.broadcast_to(True if mask is None else mask.data, pointers.data.shape)
        addresses = pointers.data[active.astype(bool)].astype(np.int64)
        if addresses.size and not self._in_atomic:
            width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
            self.ledger.record(kind, _kernel_line(), addresses, width)

    def _atomic(self, ordering: Any, pointers: Any, mask: Any, *values: Any) -> None:
        # Triton 3.6's atomics ignore strides, and so read past the end of a broadcast operand.
        for operand in (pointers, mask, *values):
            if operand is not None:
                operand.data = np.ascontiguousarray(operand.data)
        self._note_atomic(ordering, pointers, mask)
        if pointers.get_element_ty() == tl.bfloat16:
            raise InterpreterLimit(_BF16)

    def _as_atomic(self, method: Callable[..., Any], mask_at: int | None, *args: Any) -> Any:
        pointers, *_, ordering, _ = args
        self._note_atomic(ordering, pointers, None if mask_at is None else args[mask_at])
        with patch.object(self, "_in_atomic", True):
            return method(*args)

    def _note_atomic(self, ordering: Any, pointers: Any, mask: Any) -> None:
        self._touch("atomic", pointers, mask)
        self.ledger.synchronise("ACQUIRE" in ordering.name, "RELEASE" in ordering.name)

    def _assert(self, condition: Any, message: str) -> None:
        if not condition.data.all():
            raise self.ledger.fault(_kernel_line(), f"device assertion failed: {message}")

    def _cast(self, value: Any, to: Any, *_: Any) -> None:
        # Zeros survive any cast, and a masked load's `other=0` is one.
        if tl.bfloat16 in (value.dtype.scalar, to.scalar) and value.data.any():
            self.computed_bf16 = True

    def _compute(self, first: Any, *_: Any) -> None:
        self.computed_bf16 |= first.dtype.scalar == tl.bfloat16


def _pointee(handle: Any) -> Any:
    scalar = handle.dtype.scalar
    return getattr(scalar, "element_ty", scalar)


def _element(handle: Any) -> Any:
    """The interpreter would take a pointer to pointers for a pointer to what those point at."""
    return tl.uint64 if _pointee(handle).is_ptr() else _pointee(handle)


def _load_typed(load: Callable[..., Any], pointers: Any, *args: Any, **kwargs: Any) -> Any:
    loaded = load(pointers, *args, **kwargs)
    loaded.dtype = _pointee(pointers)
    return loaded


def _bf16_constant(value: float) -> Any:
    return _BUILDER.create_fp_trunc(_BUILDER.get_fp32(value), tl.bfloat16)


def _preceded(method: Callable[..., Any], hook: Callable[..., None]) -> Callable[..., Any]:
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        hook(*args, **kwargs)
        return method(*args, **kwargs)

    return wrapped


def _once_a_module(patch_language: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Triton patches its language anew at each call of a device function, which is most of the
    time that a kernel with helpers takes."""
    scopes: dict[int, Any] = {}

    def patched(function: Any) -> Any:
        module = id(function.__globals__)
        if module not in scopes:
            scopes[module] = patch_language(function)
            # Triton 3.6 converts loop bounds in a way that NumPy 2.4 refuses.
            scopes[module].set_attr(tl.tensor, "__index__", lambda x: int(x.handle.data.item()))
        return scopes[module]

    return patched


def _kernel_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_KERNEL):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
