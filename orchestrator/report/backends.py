"""How a run's backends differ, by what their workers reported."""

import shlex
from typing import Any

from orchestrator.report.contrast import Table
from orchestrator.results import Run


def backends_table(run: Run) -> Table | None:
    rows: dict[tuple[str, ...], None] = {}
    for label, meta in run.parts.items():
        listed = {each["name"]: each for each in meta.get("config", {}).get("backends", [])}
        for worker in meta.get("workers", []):
            if worker.get("digest") and (backend := listed.get(worker["backend"])):
                versions = ", ".join(map(" ".join, worker["versions"].items()))
                name = f"{backend['name']} in {label}" if label else backend["name"]
                rows[name, backend["use"], versions, _settings(backend), worker["digest"]] = None
    header = ("backend", "runs", "versions", "settings", "digest of its code")
    return Table("Backends", header, list(rows)) if rows else None


def _settings(backend: dict[str, Any]) -> str:
    found = [f"{name}={shlex.quote(value)}" for name, value in backend["env"].items()]
    found += [f"{key}: {backend[key]}" for key in ("build", "rustflags") if key in backend]
    found += [f"features: {', '.join(backend['features'])}"] if "features" in backend else []
    return "; ".join(found)
