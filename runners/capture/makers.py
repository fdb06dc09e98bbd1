"""Which module or function is making a call, by Python's stack and autograd's nodes."""

import inspect
from pathlib import Path
from types import FrameType

import torch
from torch.nn import Module

_CALL = Module._call_impl.__code__
_BUILDERS = (Module._apply.__code__, Module.apply.__code__, Module.load_state_dict.__code__)
_TORCH = Path(torch.__file__).parent
_PLUMBING = (str(Path(__file__).parent), str(_TORCH / "_"), str(_TORCH / "utils"))


class Makers:
    def __init__(self, outermost: FrameType | None) -> None:
        self._outermost = outermost
        self._of_nodes: dict[int, str | None] = {}

    def current(self) -> str | None:
        """None while a model is being built. Ask at every operator, since views make nodes too."""
        if (node := torch._C._current_autograd_node()) is not None:
            forward = self._of_nodes.get(node._sequence_nr())
            return f"{forward}.backward" if forward else "backward"
        maker = self._from_stack()
        # An operator's node, if it has one, was numbered just before the operator got here.
        self._of_nodes.setdefault(torch.autograd._get_sequence_nr() - 1, maker)
        return maker

    def _from_stack(self) -> str | None:
        frame, function = inspect.currentframe(), ""
        while frame is not None and frame is not self._outermost:
            code = frame.f_code
            if code is _CALL:
                return type(frame.f_locals["self"]).__name__
            constructs = code.co_name == "__init__" and isinstance(
                frame.f_locals.get("self"), Module
            )
            if constructs or code in _BUILDERS or code.co_filename == torch.nn.init.__file__:
                return None
            if not function and not code.co_filename.startswith(_PLUMBING):
                function = code.co_qualname.rpartition("<locals>.")[2]
                function = Path(code.co_filename).stem if function == "<module>" else function
            frame = frame.f_back
        return function.strip("<>")
