"""The settings under which captured calls cost about what they did in the program."""

from collections import Counter
from typing import Any

from orchestrator.capturing.cases import dtype_of
from orchestrator.machine import Machine
from runners.capture.findings import Findings, Group

COLD_BYTES, CALLS_IN_CACHE = 4 << 20, 8
"""A program finds its operands cold if a few of its calls fill the caches. But a flush also costs
the next call about 0.15 ms for its code and its threads, which only a call of megabytes hides."""


def settings_for(
    findings: Findings, groups: list[Group], machine: Machine
) -> tuple[dict[str, Any], list[str]]:
    """With any remarks on them."""
    dtypes = [Counter(map(dtype_of, groups)).most_common(1)[0][0]]
    if findings.device != "cpu" and machine.gpu:
        return {"backends": ["torch", "triton"], "devices": ["cuda"], "dtypes": dtypes}, []
    topology = machine.topology
    threads = min(findings.threads or topology.usable, topology.usable)
    mean = sum(group.nbytes * group.calls for group in groups) / sum(g.calls for g in groups)
    cold = mean >= max(COLD_BYTES, topology.cache_bytes(topology.pick(threads)) / CALLS_IN_CACHE)
    settings = {
        "backends": ["torch", "rust"],
        "devices": ["cpu"],
        "threads": ["max" if threads == topology.usable else threads],
        "dtypes": dtypes,
        "cache": "cold" if cold else "warm",
    }
    remark = "This machine has no GPU. On one, capture it again for a config that runs there."
    return settings, [remark] * (findings.device == "cuda")
