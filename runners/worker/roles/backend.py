"""A backend's worker."""

import sys
from typing import Any

import torch

from runners.worker import identity, protocol
from runners.worker.backends import DEFAULT_DEVICES
from runners.worker.backends.loading import load_backend
from runners.worker.backends.native import Library
from runners.worker.binding import Binding
from runners.worker.protocol import Called, CellFailure, Fill, Loaded, Request
from runners.worker.roles.timed import TimedRole


class BackendRole(TimedRole):
    def answer(self, request: Request[Any]) -> object:
        match request:
            case protocol.Bind():
                self.bind(request)
            case protocol.CallOnce(fill, ends_slice):
                return self.call(fill, ends_slice)
            case protocol.Warm(calls, script):
                self._timer.prober = self._binding.prober(script)
                self._timer.warm(calls)
            case protocol.Observe():
                return self._timer.observations()._replace(temp_bytes=self._binding.temp_bytes)
            case _:
                return super().answer(request)
        return None

    def load(self) -> Loaded:
        cpus = super().load().cpus
        self._module = load_backend(self._job.use)
        self._refuse_debug_build()
        if options := self._job.options:
            if not hasattr(self._module, "configure"):
                raise CellFailure("error", "it has `options`, but no function `configure`")
            self._module.configure(**options)
        if hasattr(self._module, "set_num_threads"):
            self._module.set_num_threads(len(self._job.cpus))
        devices = getattr(self._module, "DEVICES", DEFAULT_DEVICES)
        devices = (devices,) if isinstance(devices, str) else tuple(devices)
        if not devices or not set(devices) <= {"cpu", "cuda"}:
            raise CellFailure("error", f'DEVICES is {devices}; it may hold "cpu" and "cuda"')
        uses_triton = "triton" in sys.modules
        if self._job.timed and uses_triton and sys.modules["triton"].knobs.runtime.interpret:
            raise CellFailure("skipped", "TRITON_INTERPRET is set; unset it, or use `check`")
        compiles = getattr(self._module, "COMPILES", uses_triton)
        native = isinstance(self._module, Library)
        versions = {} if native else self._versions()
        digest = identity.backend_digest(self._job.use, sys.path)
        return Loaded(devices, cpus, uses_triton, compiles, native, versions, digest)

    def _versions(self) -> dict[str, str]:
        """Of the libraries that it has imported, and any that it names in `VERSIONS`."""
        imported = [name for name in identity.LIBRARIES if name in sys.modules]
        own = {"torch": torch.__version__, **getattr(self._module, "VERSIONS", {})}
        return identity.versions(sys.path, imported) | {str(k): str(v) for k, v in own.items()}

    def bind(self, request: protocol.Bind) -> None:
        try:
            self._binding = Binding(request, self._module, self._pages, self._device)
        except torch.OutOfMemoryError:
            detail = "the GPU has no room for each backend's operands; use fewer --backends"
            raise CellFailure("skipped", detail) from None
        own_streams = hasattr(self._module, "synchronize")
        self._timer = self._timer_for(self._binding.call, request.case, own_streams)

    def call(self, fill: Fill, ends_slice: bool) -> Called:
        if not self._job.interpreted:
            return self._binding.checked(self._timer, fill, ends_slice)
        from runners.worker.checking.interpreted import check_interpreted

        def call() -> Called:
            return self._binding.checked(self._timer, fill)

        return check_interpreted(call, fill, self._job, self._pages)

    def release(self) -> None:
        if binding := vars(self).pop("_binding", None):
            binding.close()
        del binding
        super().release()
