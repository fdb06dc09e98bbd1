"""Where the command, a cluster's jobs and `torch.compile` enter: a name that no user's hides."""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def claim(name: str) -> None:
    """Imports the package of that name that lies beside this one, whatever is first on the path."""
    if name not in sys.modules:
        spec = PathFinder.find_spec(name, [str(ROOT)])
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    file = getattr(sys.modules[name], "__file__", None)
    if file is None or Path(file).resolve().parent != ROOT / name:
        raise ImportError(
            f"stridebench needs its own package `{name}`, but {sys.modules[name]} is already"
            " imported. Use the `orchestrate` command, or rename that package."
        )


def main() -> None:
    claim("orchestrator")
    from orchestrator import cli

    cli.main()


def compile_backend(module: Any, examples: Any, **settings: Any) -> Any:
    claim("runners")
    from runners.compile_backend import stridebench

    return stridebench(module, examples, **settings)


def job() -> None:
    claim("orchestrator")
    from submitit.core.submission import process_job

    process_job(sys.argv[-1])
