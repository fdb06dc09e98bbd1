"""Finds the files that a config is, or names."""

import os
from pathlib import Path

from orchestrator.config.problems import Invalid, closest

SHIPPED = Path(__file__).resolve().parents[2] / "configs"
"""Beside the `orchestrator` package, in a checkout and in a wheel alike."""


def shipped_suites() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def beside(folder: Path, name: str) -> Path:
    """The absolute path of a file that a config in `folder` names."""
    return Path(os.path.realpath(folder / os.path.expanduser(name)))


def find_config(name: str, folder: Path) -> Path:
    """A file, relative to `folder`, or else the shipped suite of that name."""
    path = folder / os.path.expanduser(name)
    if os.path.exists(path) and not os.path.isdir(path):
        return path
    suites = shipped_suites()
    if name in suites:
        return SHIPPED / f"{name}.yaml"
    message = f"no such file, and no shipped suite ({', '.join(suites)})"
    nearby = [os.path.join(os.path.dirname(name), file.name) for file in _configs_in(path.parent)]
    match = closest(name, [*nearby, *suites]) or closest(Path(name).stem, suites)
    raise Invalid(f"{message}; did you mean {match!r}?" if match else message)


def _configs_in(folder: Path) -> list[Path]:
    return list(folder.glob("*.y*ml")) if os.path.isdir(folder) else []
