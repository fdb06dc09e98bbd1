"""A region as a case. Its outputs are its own, so they are judged in the backend's worker."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

from runners.kernels.regions.lowering import Lowered
from runners.kernels.storage import placed_like
from runners.kernels.tensors import torch_dtype
from runners.worker import regions
from runners.worker.case import Case
from runners.worker.operands import Operands
from runners.worker.protocol import CellFailure


class RegionCase:
    def __init__(self, case: Case, operands: Operands, device: str = "cpu") -> None:
        self._args = operands.arguments["args"]
        self._function = regions.load(operands.arguments["fn"], torch_dtype(case.dtype), device)
        self.temp_bytes: int | None = None
        """What the bound backend's own plan needs, after fusion."""

    def account(self) -> regions.Account:
        return regions.account(self._function, self._args)

    def bind(self, backend: ModuleType) -> Callable[[], object]:
        bound = regions.bind(self._function, self._args, backend)
        if isinstance(bound, Lowered):
            self.temp_bytes = bound.plan.temp_bytes
        return partial(bound, *self._args)

    def judge(self) -> Callable[[object], None]:
        """Copies the arguments as they are now, to judge the next call's outputs by."""
        before = [placed_like(arg, arg.untyped_storage().clone()) for arg in self._args]

        def verify(outputs: object) -> None:
            if problem := regions.verify(self._function, before, self._args, outputs):
                raise CellFailure("wrong", problem)

        return verify
