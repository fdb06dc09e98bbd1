from types import SimpleNamespace

import numpy as np
import pytest

from runners.backends import numpy_views
from runners.dispatch import Kernels


def _naive(program):
    def launch(tensors):
        def flat(slot):
            t = tensors[slot]
            return t.as_strided((program.slots[slot].span,), (1,)).numpy()

        for step in program.passes:
            grid = np.indices(step.shape).reshape(len(step.shape), int(np.prod(step.shape)))

            def at(a, grid=grid):
                o = np.array(a.strides, int) @ grid + a.offset
                for k in getattr(a, "lookups", ()):
                    v = flat(k.slot)[at(k)].astype(int)
                    n = int(np.prod([e for e, _ in k.digits]))
                    if (v >= n).any() or (v < (-n if k.wrap else 0)).any():
                        raise IndexError("out of range")
                    for e, s in reversed(k.digits):
                        v, d = np.divmod(v, e)
                        o = o + d * s
                return o

            value = 1
            for f in step.factors:
                v = flat(f.slot)[at(f)]
                v = v.conj() if f.conj else v
                value = value * (-v if f.neg else v)
            t, o = flat(step.target.slot), at(step.target)
            if step.combine == "set":
                t[o] = value
            elif step.combine == "divide":
                t[o] = t[o] / np.maximum(value, 1)
            else:
                ufunc = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
                ufunc[step.combine].at(t, o, value)

    return launch


@pytest.fixture
def fusing():
    return SimpleNamespace(KERNELS=Kernels(_naive, "cpu"))


@pytest.fixture(params=["fused", "op by op"])
def backend(request, fusing):
    return fusing if request.param == "fused" else numpy_views
