"""The calls in a trace of PyTorch's profiler."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from runners.capture.events import MODULE, Event, nest
from runners.capture.findings import CaptureError, Findings, Group
from runners.capture.recorded import DTYPES, Missing, meta, moves_nothing, overloads, recorded_group
from runners.capture.spelling import is_composite

_TYPES = (
    "unsigned char", "signed char", "short int", "int", "long int", "c10::Half", "float", "double",
    "c10::complex<c10::Half>", "c10::complex<float>", "c10::complex<double>", "bool", "c10::qint8",
    "c10::quint8", "c10::qint32", "c10::BFloat16",
)  # fmt: skip
_DTYPES = dict(zip(_TYPES, DTYPES, strict=True)) | {"long": torch.int64, "long long": torch.int64}
_NUMBERS = {"double": 0.5, "long int": 2}
"""A trace has the 3.0 of `x * 3.0` as a tensor with no axes and no value. These stand in for it."""
_INPUTS = ("Input type", "Input Dims", "Input Strides", "Concrete Inputs")
_NODE = "autograd::engine::evaluate_function"

_NO_SHAPES = (
    "has no shapes. Record it again with torch.profiler.profile(record_shapes=True), and save it"
    " with export_chrome_trace()."
)


def read_trace(text: str) -> Findings:
    try:
        trace = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise CaptureError(f"is not whole JSON ({error}). Export the trace again.") from None
    try:
        return _findings(nest(trace["traceEvents"] if isinstance(trace, dict) else trace))
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise CaptureError(
            f"is not a trace as PyTorch's profiler writes them ({error!r}). Save one with"
            " export_chrome_trace()."
        ) from error


def _findings(roots: list[Event]) -> Findings:
    events = [event for root in roots for event in root.walk()]
    if not any("Input Dims" in event.args for event in events):
        raise CaptureError(_NO_SHAPES)
    on_gpu = any(event.launched for event in events)
    groups: dict[str, Group] = {}
    dtypes = _RecentDtypes()
    for event, maker in _work(roots, "", {}, dtypes):
        if on_gpu and not event.kernel_time:
            continue
        inputs = _inputs(event, dtypes)
        if (key := repr((event.name, inputs))) not in groups:
            groups[key] = _group(event.name, inputs)
        groups[key].makers[maker] += 1
        groups[key].time += event.kernel_time if on_gpu else event.duration
    notes = ["A trace has no offsets, and 0.5 or 2 stands for a number that it lacks."]
    if not any("Input Strides" in event.args for event in events):
        notes.append("This one has no strides either, so every operand is taken as contiguous.")
    if (steps := sum(event.name.startswith("ProfilerStep#") for event in events)) > 1:
        notes.append(f"`calls` counts all {steps} of its steps.")
    return Findings(list(groups.values()), "cuda" if on_gpu else "cpu", notes=notes)


class _RecentDtypes:
    """A list of tensors has no dtype in a trace, so it takes that of the last such shape."""

    def __init__(self) -> None:
        self._by_shape: dict[str, str] = {}
        self._last_float = "float"

    def note(self, event: Event) -> None:
        types, shapes = (event.args.get(key, ()) for key in _INPUTS[:2])
        for kind, shape in zip(types, shapes, strict=False):
            if kind in _DTYPES and shape:
                self._by_shape[str(shape)] = kind
                self._last_float = kind if _DTYPES[kind].is_floating_point else self._last_float

    def of(self, shapes: list[list[int]]) -> str:
        known = (self._by_shape.get(str(shape)) for shape in shapes)
        return next(filter(None, known), self._last_float)


def _work(
    events: list[Event], maker: str, forward: dict[Any, str], dtypes: _RecentDtypes
) -> Iterator[tuple[Event, str]]:
    """The outermost operators that do their own work, each with what made it."""
    for event in events:
        namespace, _, name = event.name.partition("::")
        inner, number = maker, event.args.get("Sequence number")
        if event.name.startswith(MODULE):
            inner = re.sub(r"_\d+$", "", event.name.removeprefix(MODULE))
        elif event.name.startswith(_NODE):
            inner = f"{forward.get(number, '')}.backward".lstrip(".")
        elif event.category == "user_annotation" and not event.name.startswith("ProfilerStep#"):
            inner = event.name
        elif number is not None and not event.args.get("Fwd thread id"):
            forward[number] = maker
        if event.launched or (namespace == "aten" and not _delegates(name)):
            for each in event.walk():
                dtypes.note(each)
            yield event, maker
        else:
            dtypes.note(event)
            yield from _work(event.children, inner, forward, dtypes)


@cache
def _delegates(name: str) -> bool:
    found = [each for each in overloads(name) if not any(a.is_out for a in each._schema.arguments)]
    return moves_nothing(name) or (bool(found) and all(map(is_composite, found)))


def _inputs(event: Event, dtypes: _RecentDtypes) -> list[Any]:
    """The type, shape, strides and text of each argument; for a list, a list of those."""
    count = len(event.args.get(_INPUTS[0], ()))
    found: list[Any] = list(
        zip(*(event.args.get(k) or [None] * count for k in _INPUTS), strict=True)
    )
    for at, (kind, shapes, strides, _) in enumerate(found):
        if kind == "TensorList" and shapes:
            kind, strides = dtypes.of(shapes), strides or [None] * len(shapes)
            found[at] = [(kind, *each, "") for each in zip(shapes, strides, strict=True)]
    if count > 1 and _takes_indices(event.name.removeprefix("aten::")):
        found[1] = _indices(event) or found[1]
    return found


@cache
def _takes_indices(name: str) -> bool:
    return any("Tensor?[] indices" in str(each._schema) for each in overloads(name))


def _indices(event: Event) -> list[Any] | None:
    """A trace lacks the list in `x[i, j]`. Inside, though, PyTorch restrides `x` with zeros for
    the axes that are indexed, and reshapes each index."""
    inner: dict[str, list[dict[str, Any]]] = {}
    for each in event.walk():
        inner.setdefault(each.name.removeprefix("aten::"), []).append(each.args)
    if inner.keys() & {"nonzero", "permute", "sort"} or not inner.keys() >= {
        "as_strided",
        "reshape",
    }:
        return None
    reshaped = [args for args in inner["reshape"] if args["Input type"][0] in ("long int", "int")]
    table = event.args["Input Dims"][0]
    restrided = [args for args in inner["as_strided"] if args["Input Dims"][0] == table]
    if not reshaped or not restrided or not all(key in reshaped[0] for key in _INPUTS):
        return None
    strides = _literal(restrided[-1]["Concrete Inputs"][2])
    if 0 not in strides:
        return None
    return [None] * strides.index(0) + [tuple(args[key][0] for key in _INPUTS) for args in reshaped]


def _group(qualified: str, inputs: list[Any]) -> Group:
    namespace, _, name = qualified.partition("::")
    if namespace != "aten":
        return Group(qualified, "kernels launched outside PyTorch's operators")
    takes_numbers = torch._C._should_allow_numbers_as_tensors(name)

    def value(item: Any, first: bool = False) -> Any:
        if item is None or isinstance(item, list):
            return item and list(map(value, item))
        kind, shape, strides, text = item
        if takes_numbers and kind in _NUMBERS and not shape and not first:
            return _NUMBERS[kind]
        if kind in _DTYPES:
            return meta(shape, strides, _DTYPES[kind])
        return _literal(text) if text else Missing.ARGUMENT

    if odd := [item[0] for item in inputs if "Float8" in str(item[0])]:
        return Group(name, f"in {odd[0]}, which a config lacks")
    return recorded_group(name, [value(item, not at) for at, item in enumerate(inputs)], {})


def _literal(text: str) -> Any:
    if text.startswith("["):
        return [_literal(item.strip()) for item in text[1:-1].split(",") if item.strip()]
    if text in ("True", "False"):
        return text == "True"
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        return text if text.isidentifier() else Missing.ARGUMENT
