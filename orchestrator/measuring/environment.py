"""The environment that a worker starts in."""

import os
import sys
from collections.abc import Mapping

from _stridebench import ROOT

_BOOT = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); import runners; del sys.path[0];"
    " runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)

THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "RAYON_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "VECLIB_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "BLIS_NUM_THREADS",
)

NOT_INHERITED = (
    # With any of these OpenMP binds the main thread to one core, which a later pool inherits.
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
    "TRITON_INTERPRET",
)


def thread_variables(threads: int, own: Mapping[str, str]) -> dict[str, str]:
    """With any that a backend's `own` variables replace."""
    eigen = f"--xla_cpu_multi_thread_eigen={str(threads > 1).lower()}"
    variables = dict.fromkeys(THREAD_COUNTS, str(threads)) | {
        "OMP_DYNAMIC": "FALSE",
        "XLA_FLAGS": f"{eigen} intra_op_parallelism_threads={threads}",
    }
    return {name: own.get(name, value) for name, value in variables.items()}


def python(flags: str, module: str, *arguments: object, program: str | None = None) -> list[str]:
    """As `python -m`, for a module of our `runners`, whatever package of that name is in front."""
    return [program or sys.executable, flags, "-c", _BOOT, str(ROOT), module, *map(str, arguments)]


def search_path(own: Mapping[str, str], foreign: bool = False) -> list[str]:
    """Workers import what this process would, unless a backend puts something in front.

    A `foreign` interpreter gets nothing of this one's.
    """
    extra = own["PYTHONPATH"].split(os.pathsep) if "PYTHONPATH" in own else []
    return [os.path.abspath(entry) for entry in (*extra, *([] if foreign else sys.path))]


def worker_environment(
    threads: int, own: Mapping[str, str], foreign: bool = False
) -> dict[str, str]:
    return {
        **{name: value for name, value in os.environ.items() if name not in NOT_INHERITED},
        # Equal dictionary layouts in every worker: one difference fewer between short calls.
        "PYTHONHASHSEED": "0",
        # Otherwise Inductor starts a pool of compiler processes in each worker.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        **own,
        **thread_variables(threads, own),
        "PYTHONPATH": os.pathsep.join(search_path(own, foreign)),
    }
