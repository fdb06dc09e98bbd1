import json
import os
import subprocess
import sys
from pathlib import Path


def interpreted(module):
    """What a module prints as JSON when Triton interprets, which is fixed as Triton is imported."""
    done = subprocess.run(
        [sys.executable, "-m", module],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
