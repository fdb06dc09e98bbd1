"""Groups of calls as a config's cases, with the files that those name."""

import io
import keyword
import re
from collections.abc import Callable, Container
from itertools import count
from typing import Any

import numpy as np

from orchestrator.capturing.operands import operand
from runners.capture.findings import Group, Spelling, View

MAPPED_BYTES = 32 << 20
"""glibc maps a block this large afresh each time, so the program always pays its page faults.
Whether a smaller one faults depends on the heap's history: with `allocate`, one of Llama's
products took 18 ms and the next, of nearly its size, 0.5."""

LONGEST_MAKER = 60
REGIONS_HEAD = '"""Captured calls that are not one of stridebench\'s ops."""\n\nimport torch\n'
_RESERVED = ("float", "complex", *keyword.kwlist)
"""No region's name: their bodies call the first two, and `__and__` would become `and`."""


def word(text: str) -> str:
    """What is left of any text in a name that is safe in a config, a path and a shell."""
    return re.sub(r"[^\w.-]+", "_", text).strip("_.-")[:LONGEST_MAKER]


def dtype_of(group: Group) -> str:
    """That of the call's largest data operand."""
    assert isinstance(group.outcome, Spelling)
    views = [view for view in group.outcome.views if not view.is_index] or [*group.outcome.views]
    return max(views, key=lambda v: (v.layout.dtype != "bool", v.layout.numel)).layout.dtype


class Cases:
    def __init__(self, regions: str, indices: str, dtype: str, device: str) -> None:
        """`regions` and `indices` name a file and a folder beside the config."""
        self._regions, self._indices, self._dtype = regions, indices, dtype
        self._device = device
        self._names: set[str] = set()
        self._functions: dict[tuple[tuple[str, ...], str], str] = {}
        self._arrays: dict[bytes, str] = {}

    def add(self, group: Group) -> dict[str, Any]:
        spelling, dtype = group.outcome, dtype_of(group)
        assert isinstance(spelling, Spelling)
        maker, operator = word(group.makers.most_common(1)[0][0]), group.operator.strip("_")
        name = _unused(".".join(filter(None, (maker, operator))), self._names)
        self._names.add(name)
        case: dict[str, Any] = {"name": name, "op": spelling.op, "calls": group.calls}
        if dtype != self._dtype:
            case["dtypes"] = [dtype]
        arguments = dict(spelling.arguments)
        if self._device == "cpu" and spelling.new_bytes >= MAPPED_BYTES:
            case["allocate"] = True
            if spelling.op != "copy":
                arguments.pop("out", None)
        if spelling.body:
            function = _unused(operator, [*self._functions.values(), *_RESERVED])
            function = self._functions.setdefault((spelling.parameters, spelling.body), function)
            case["fn"] = f"{self._regions}:{function}"

        def operand_of(view: View) -> Any:
            return operand(view, dtype, None if view.values is None else self._saved(view, name))

        return case | {key: _keys(value, operand_of) for key, value in arguments.items()}

    def _saved(self, view: View, name: str) -> str:
        """Equal indices share a file."""
        buffer = io.BytesIO()
        np.save(buffer, view.values, allow_pickle=False)
        taken = [file.removesuffix(".npy") for file in self._arrays.values()]
        file = _unused(f"{self._indices}/{name}", taken) + ".npy"
        return self._arrays.setdefault(buffer.getvalue(), file)

    def files(self) -> dict[str, bytes]:
        found = {file: content for content, file in self._arrays.items()}
        if self._functions:
            functions = [
                f"\n\ndef {name}({', '.join(parameters)}):\n    return {body}\n"
                for (parameters, body), name in self._functions.items()
            ]
            found[self._regions] = "".join([REGIONS_HEAD, *functions]).encode()
        return found


def _keys(value: Any, operand_of: Callable[[View], Any]) -> Any:
    if isinstance(value, list):
        return [_keys(item, operand_of) for item in value]
    return operand_of(value) if isinstance(value, View) else value


def _unused(name: str, taken: Container[str]) -> str:
    candidates = (name if n == 1 else f"{name}_{n}" for n in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)
