"""What the Rust and Triton libraries share around a launch: checks, allocation and caching.

The extension's `Dispatcher` does the part that runs on every call. It comes here only for a call
that no recipe of its own fits, and when the address ranges of two operands meet.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial, update_wrapper
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._dynamo import guards

from runners._native import Dispatcher, Kernel, Launches, Replay, Template
from runners.kernels.aliasing import may_be_result, refuse_overlap
from runners.kernels.registry import Registered, Run
from runners.kernels.screening import interceptor, operands, refuse_inference, refuse_unsupported
from runners.kernels.tensors import described, layout_of, torch_dtype
from runners.ops import OPS, Op, OperandError
from runners.ops.layout import DTYPES, Layout, Number, Shape
from runners.ops.op import Role
from runners.ops.program import Extra, Program
from runners.ops.rules import strides_over
from runners.ops.symbols import Tape, evaluated
from runners.ops.verify import verify

Work = Template | Launches | Kernel | Callable[[Sequence[Tensor]], None]


class Compiled(NamedTuple):
    """Work that needs slots of its own, after the program's."""

    work: Work
    scratch: tuple[Extra, ...]


class Allocation(NamedTuple):
    allocate: Callable[[Shape, Shape, torch.dtype], Tensor]
    shape: Shape
    strides: Shape
    dtype: torch.dtype


class Recipe(NamedTuple):
    """A compiled program, as the dispatcher keeps it. Its sizes are symbols of one tape."""

    replay: Replay
    launch: Work
    extras: list[Tensor | Allocation]
    result: int
    returned: tuple[int, ...]
    may_be_result: list[bool]
    """For each argument, whether it may start at the result's address."""
    check_overlap: Callable[[Sequence[Tensor], int], None]


class Kernels:
    """Every op, with PyTorch's semantics, on top of one function that compiles programs."""

    def __init__(self, compile: Callable[[Program], Work | Compiled], device_type: str) -> None:
        self._compile = compile
        self._device_type = device_type

    def function(self, op: Op) -> Callable[..., Tensor]:
        """The op for plain tensors alone: PyTorch does not know of it."""
        run = self.dispatcher(op.roles, op.lower)
        return _declared(op, run, run)

    def functions(self, library: str) -> dict[str, Callable[..., Tensor]]:
        """Every op as users call it, registered with PyTorch under the library's name."""
        functions = {}
        for name, op in OPS.items():
            registered = Registered(op, f"{library}_{name}", self.dispatcher(op.roles, op.lower))
            run = self.dispatcher(op.roles, op.lower, registered.screen)
            functions[name] = _declared(op, run, registered.through_torch)
            functions[name].__module__ = f"runners.{library}_ops"  # where pickle looks for it
        return functions

    def bind(self, program: Program) -> Callable[..., Tensor]:
        """A function that runs `program` on tensors with the layouts of its arguments."""
        verify(program)
        roles: dict[str, Role] = {f"argument {at}": "data" for at in range(len(program.arguments))}

        def lower(*layouts: Layout) -> Program:
            for name, layout, planned in zip(roles, layouts, program.arguments, strict=True):
                require_layout(name, layout, planned)
            return program._replace(arguments=layouts)

        run = self.dispatcher(roles, lower)
        return lambda *tensors: run(tensors)

    def dispatcher(
        self,
        roles: Mapping[str, Role],
        lower: Callable[..., Program],
        screen: Callable[..., Tensor | None] | None = None,
    ) -> Run:
        """A function of one tuple of arguments, which have these roles.

        `lower` gets a `Layout` for each tensor and a `Number` for each number, whose sizes and
        words are symbols. The function gives the program's result, or a tuple of its `returned`.
        `screen` may answer a call instead; without one, only plain tensors are taken.
        """
        prepare = partial(self._prepare, roles, lower)
        numbers = [role == "operand" for role in roles.values()]
        return Dispatcher(screen or partial(_require_plain, roles), prepare, numbers).run

    def _prepare(
        self, roles: Mapping[str, Role], lower: Callable[..., Program], *arguments: Any
    ) -> Recipe:
        values, tensors = operands(roles, arguments)
        tape = Tape()

        def symbolic(name: str, tensor: Tensor, is_index: bool) -> Layout:
            layout = _stored_layout(name, tensor, is_index)
            shape = tuple(map(tape.input, layout.shape))
            return layout._replace(shape=shape, strides=tuple(map(tape.input, layout.strides)))

        def number(value: complex) -> Number:
            dtype, words = Number.of(value)
            return Number(dtype, tuple(map(tape.word, words)))

        with torch._C.DisableTorchFunction():
            device = self._device_of(tensors)
            program = lower(*described(roles, values, symbolic, number))
            _refuse_huge(program, next(reversed(tensors)))
            if program.result < len(tensors):
                refuse_inference(*list(tensors.items())[program.result])
            with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
                compiled = self._compile(program)
            work, scratch = compiled if isinstance(compiled, Compiled) else (compiled, ())
            return Recipe(
                launch=work,
                extras=[_extra(extra, device) for extra in (*program.extras, *scratch)],
                result=program.result,
                returned=program.returned,
                may_be_result=[may_be_result(program, slot) for slot in range(len(tensors))],
                check_overlap=partial(_check_overlap, [*tensors], program.result),
                # Last, when nothing can add a guard any more.
                replay=Replay(tape.steps),
            )

    def _device_of(self, tensors: Mapping[str, Tensor]) -> torch.device:
        first, device = next((name, tensor.device) for name, tensor in tensors.items())
        for name, tensor in tensors.items():
            if tensor.device.type != self._device_type:
                raise OperandError(name, f"is on {tensor.device}; move it to {self._device_type}")
            if tensor.device != device:
                raise OperandError(name, f"is on {tensor.device}, but {first} is on {device}")
        return device


def _declared(op: Op, run: Run, compiling: Run) -> Callable[..., Tensor]:
    """A function with the op's own parameters, made as `dataclass` makes `__init__`: binding them
    from `*args` and `**kwargs` would add a fifth to a small call."""
    by_position, by_name = op.split({name: name for name in op.parameters})
    parameters = ", ".join([*by_position, *["*"] * bool(by_name), *by_name])
    call = f"(_compiling if _is_compiling() else _run)(({', '.join(op.parameters)},))"
    scope: dict[str, Any] = {"_run": run, "_compiling": compiling}
    scope["_is_compiling"] = torch.compiler.is_dynamo_compiling
    exec(f"def {op.name}({parameters}): return {call}", scope)
    function = scope[op.name]
    function.__defaults__ = op.declaration.__defaults__
    function.__kwdefaults__ = op.declaration.__kwdefaults__
    return update_wrapper(function, op.declaration)


def _require_plain(roles: Mapping[str, Role], *arguments: Any) -> None:
    tensors = operands(roles, arguments)[1]
    refuse_unsupported(tensors)
    if found := interceptor(tensors, onlookers=False):
        name, key = found
        reason = f"PyTorch would dispatch it to {key}; pass a plain tensor, outside any tracing"
        raise OperandError(name, reason)


def _stored_layout(name: str, tensor: Tensor, is_index: bool) -> Layout:
    """The layout of a tensor whose memory is all there."""
    layout = layout_of(tensor, name, is_index)
    needed = (int(tensor.storage_offset()) + layout.span) * tensor.element_size()
    if layout.numel and needed > (held := tensor.untyped_storage().nbytes()):
        reason = f"needs {needed} bytes, but its storage was freed or shrunk to {held}; restore it"
        raise OperandError(name, reason)
    part = tensor.element_size() // (1 + tensor.is_complex())
    if layout.numel and tensor.data_ptr() % part:
        raise OperandError(name, f"starts at an address that is no multiple of {part}; clone it")
    return layout


def _refuse_huge(program: Program, name: str) -> None:
    # By the symbols' values alone: a replay that overflows fails, and so comes here.
    for layout in evaluated([extra.layout for extra in program.extras], attrgetter("value")):
        if layout.numel * DTYPES[layout.dtype].size >= 2**63:
            reason = f"makes a result of {layout.shape}, which no memory holds; check the shapes"
            raise OperandError(name, reason)


def _extra(extra: Extra, device: torch.device) -> Tensor | Allocation:
    layout, dtype = extra.layout, torch_dtype(extra.layout.dtype)
    if extra.constant is not None:
        # A GPU kernel has its constants among its parameters, and never reads this.
        return torch.full((), extra.constant, dtype=dtype, device="cpu")
    return Allocation(_allocator(device), layout.shape, layout.strides, dtype)


def _allocator(device: torch.device) -> Callable[[Shape, Shape, torch.dtype], Tensor]:
    """PyTorch's own allocation, as its compiler calls it: at a third of `empty_strided`'s cost."""
    quick: Callable[..., Tensor] = getattr(guards, f"_empty_strided_{device.type}")
    if device.type == "cpu" or torch.cuda.device_count() == 1:
        return quick

    def allocate(shape: Shape, strides: Shape, dtype: torch.dtype) -> Tensor:
        if torch._C._cuda_getDevice() == device.index:
            return quick(shape, strides, dtype)
        with torch.cuda.device(device):
            return quick(shape, strides, dtype)

    return allocate


def _check_overlap(names: list[str], result: int, tensors: Sequence[Tensor], slot: int) -> None:
    target, other = tensors[result], tensors[slot]
    distance = other.data_ptr() - target.data_ptr()
    refuse_overlap((names[result], names[slot]), layout_of(target), layout_of(other), distance)


def require_layout(name: str, layout: Layout, planned: Layout) -> None:
    if _addressing(layout) != _addressing(planned):
        raise OperandError(name, f"is {layout}, but the program is for {planned}")


def _addressing(layout: Layout) -> Layout:
    """`layout` without what cannot change which elements it reaches."""
    strides = strides_over(layout, len(layout.shape)) if layout.numel else ()
    return layout._replace(strides=strides, aligned=True)
