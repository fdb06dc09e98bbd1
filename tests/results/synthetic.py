"""Made-up runs, with every column filled as a measured run's would be."""

import math
import random
from itertools import product

import polars as pl

from orchestrator.results import Run
from orchestrator.results.schema import CELL, FORMAT_VERSION, RESULTS, SAMPLES

SHARE_OF_LIMIT = {"torch": 0.3, "numpy": 0.2, "strided-kernel": 0.4, "rust": 0.85, "triton": 0.9}
ROUNDS = 8


def machine(cpu="AMD EPYC 9654", gpu=None):
    return {
        "cpu": cpu,
        "cores": 16,
        "cpus": list(range(16)),
        "caches": {"L1d": 2**15, "L2": 2**20, "L3": 2**25},
        "memory": 2**36,
        "simd": "avx512",
        "kernel": "6.8.0",
        "gpu": gpu,
        "gpu_l2": gpu and 50 * 2**20,
    }


def make_run(
    cases=("outer", "transposed"),
    *,
    dtypes=("f64",),
    threads=(1, 2),
    backends=("torch", "rust"),
    device="cpu",
    cpu="AMD EPYC 9654",
    seed=0,
    noise=0.0,
    slowdown=lambda cell: 1.0,
    override=lambda cell: {},
    changed=(),
    drift=1.0,
):
    """The first backend is the baseline. A case named `family@bytes` is a point of a size sweep.

    `noise` is the deviation of each backend's log time from one `seed` to the next, beyond what the
    intervals show. `slowdown` scales a cell's time, and `override` gives columns to replace.
    The backends in `changed` have other code, and `drift` scales every time with the limit's.
    """
    jitter = random.Random(seed)
    rows, samples = [], []
    for name, dtype, count in product(cases, dtypes, threads):
        family, _, size = name.partition("@")
        size = int(size or 2 ** random.Random(name).uniform(20, 29))
        gb_per_s = 4000 if device == "cuda" else 20 * min(count, 6) * (3 if size < 2**20 else 1)
        limit_ms = (size / gb_per_s / 1e6 + 0.001) * drift
        case = dict.fromkeys(RESULTS) | {
            "suite": "made-up",
            "benchmark": name,
            "family": family,
            "dtype": dtype,
            "threads": count,
            "shape": "64x64",
            "op": "index_select" if "index" in name else "mul",
            "device": device,
            "baseline": backends[0],
            "checked": True,
            "bytes": size,
            "operands": "lhs: shape (64, 1), strides (1, 1)\nrhs: shape (1, 64), strides (64, 1)",
            "case_key": f"{name}/{dtype}",
            "machine": cpu,
            "status": "ok",
        }
        cells = [case | {"backend": each, "code": f"{each}{each in changed}"} for each in backends]
        for cell in cells:
            share = SHARE_OF_LIMIT.get(cell["backend"], 0.5)
            own = random.Random(f"{name}{cell['backend']}").lognormvariate(0, 1 - share)
            ms = limit_ms / min(share * own, 1) * slowdown(cell) * jitter.lognormvariate(0, noise)
            cell |= override(cell)
            cell["checked"] = cell["status"] in ("ok", "wrong")
            if cell["status"] == "ok":
                cell |= _timed(ms, limit_ms, cell)
                identity = {column: cell[column] for column in CELL}
                samples += [
                    identity | {"round": n, "ms": ms * jitter.gauss(1, 0.01), "calls": 1}
                    for n in range(ROUNDS)
                ]
        for cell in cells:
            if cell["status"] == cells[0]["status"] == "ok":
                cell |= _against(cells[0], cell)
        rows += cells
    meta = {
        "format_version": FORMAT_VERSION,
        "config": {"name": "made-up", "source": "my suite.yaml", "baseline": backends[0]},
        "command": ["orchestrate", "my suite.yaml"],
        "started": "2026-03-01T09:30:00+00:00",
        "complete": True,
        "git_commit": "0123456789abcdef",
        "git_dirty": False,
        "versions": {"stridebench": "0.1.0", "torch": "2.13.0"},
        "machines": {cpu: machine(cpu, "NVIDIA H200" if device == "cuda" else None)},
        "workers": [
            {"machine": cpu, "backend": backend, "device": device, "threads": count}
            | {"threads_used": count, "cpus": list(range(count)), "env": {"OMP_DYNAMIC": "FALSE"}}
            for backend, count in product(backends, threads)
        ],
    }
    return Run(pl.DataFrame(rows, schema=RESULTS), pl.DataFrame(samples, schema=SAMPLES), meta)


def _timed(ms, limit_ms, cell):
    return {
        "median_ms": ms,
        "iqr_ms": ms * 0.0135,
        "gb_per_s": cell["bytes"] / ms / 1e6,
        "limit_ms": limit_ms,
        "pct_of_limit": 100 * limit_ms / ms,
        "rounds": ROUNDS,
        "cache": "cold" if cell["device"] == "cuda" else "warm",
        "launch_us": 9.5 if cell["device"] == "cuda" else None,
    }


def _against(baseline, cell):
    if cell is baseline:
        return {"speedup": 1.0}
    speedup = baseline["median_ms"] / cell["median_ms"]
    verdict = "same" if abs(math.log(speedup)) < 0.05 else "faster" if speedup > 1 else "slower"
    return {
        "speedup": speedup,
        "speedup_low": speedup / 1.015,
        "speedup_high": speedup * 1.015,
        "verdict": verdict,
    }
