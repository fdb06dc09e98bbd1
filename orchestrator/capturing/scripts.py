"""Runs a script in this process, as `python SCRIPT ARGUMENTS` would."""

import runpy
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path


class ScriptFailed(Exception):
    """The script did not run to its end. The message holds what Python would have printed."""


def run_script(script: Path, arguments: Sequence[str]) -> None:
    """Ctrl-C counts as its end, so that a long training run need not be edited."""
    path, before = script.resolve(), (sys.argv, sys.path[:])
    # Its own packages may have the names of ours.
    own = [n for n in ("orchestrator", "runners") if PathFinder.find_spec(n, [str(path.parent)])]
    hidden = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in own}
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(path.parent))
    try:
        runpy.run_path(str(path), run_name="__main__")
    except KeyboardInterrupt:
        print("Interrupted: the config will hold the calls made so far.", file=sys.stderr)
    except SystemExit as exit:
        if exit.code not in (0, None):
            raise ScriptFailed(f"{script} exited with {exit.code}.") from None
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != str(path):
            trace = trace.tb_next
        text = "".join(traceback.format_exception(type(error), error, trace))
        raise ScriptFailed(f"{text}{script} failed.") from None
    finally:
        sys.argv, sys.path[:] = before
        sys.modules.update(hidden)
