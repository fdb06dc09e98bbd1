"""Imports what a config's `use:` or `fn:` names."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from runners.worker.backends import BUILT_IN


def load_backend(use: str) -> ModuleType:
    path = Path(use)
    if not path.is_absolute():
        return importlib.import_module(BUILT_IN.get(use, use))
    if path.suffix == ".so":
        from runners.worker.backends.native import Library

        return Library(path)
    # Under a name of our own, a file called `numpy.py` or `triton.py` hides no library.
    spec = importlib.util.spec_from_file_location(f"stridebench_backend_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path.name} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module
