"""Writes a captured config and the files beside it. Nothing that exists is replaced."""

import os
import shlex
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from orchestrator.capturing.cases import Cases, word
from orchestrator.capturing.choosing import choose
from orchestrator.capturing.settings import settings_for
from orchestrator.capturing.summary import coverage, memory_bound_time, percent
from orchestrator.config import ConfigError, load_suite
from orchestrator.machine import Machine
from runners.capture.findings import CaptureError, Findings, Group, Spelling

OTHER_MAKERS = 3
"""Named in a case's comment, beside the one that it is named for."""


class Destination:
    """Made before the program runs, which may take long and may change the working directory."""

    def __init__(self, output: Path) -> None:
        self._shown, self._path = output, output.expanduser().absolute()
        stem = word(output.stem) or "captured"
        self._regions, self._indices = f"{stem}_regions.py", f"{stem}_indices"
        for name in (output.name, self._regions, self._indices):
            if os.path.lexists(self._path.parent / name):
                raise CaptureError(
                    f"{output.parent / name} exists, and capture replaces nothing. Remove it, or"
                    " choose another output."
                )
        above = next(folder for folder in self._path.parents if folder.exists())
        if not (above.is_dir() and os.access(above, os.W_OK)):
            raise CaptureError(f"cannot write into {above}. Choose another output.")

    def write(self, findings: Findings, source: str) -> list[str]:
        """Returns the lines that say what was written."""
        chosen, left_out = choose(findings.groups)
        groups = []
        for group in chosen:
            if refusal := _refusal(group):
                left_out.append(replace(group, outcome=f"a config refuses them: {refusal}"))
            else:
                groups.append(group)
        lines = coverage(findings, groups, left_out)
        if not groups:
            opening = f"{source} makes no call that can be a case, so nothing was written."
            raise CaptureError("\n".join([opening, *map(_one_line, lines[2:])]))
        settings, remarks = settings_for(findings, groups, Machine.here())
        cases = Cases(self._regions, self._indices, *settings["dtypes"], *settings["devices"])
        whole = memory_bound_time(findings)
        entries = [_entry(cases.add(group), group, whole) for group in groups]
        lines = list(map(_one_line, [*lines, *self._on_values(groups), *findings.notes, *remarks]))
        head = [f"# {line}" for line in (_one_line(f"Captured from {source}."), *lines)]
        head += [f"{key}: {_flow(value)}" for key, value in settings.items()]
        text = "\n".join([*head, "cases:", *entries])
        try:
            _create(self._path.parent, cases.files() | {self._path.name: text.encode()})
        except OSError as error:
            raise CaptureError(
                f"cannot write {error.filename or self._shown}: {error.strerror}. Choose another"
                " output."
            ) from error
        command = shlex.join(["orchestrate", str(self._shown)])
        return [*lines, f"Wrote {self._shown}. Run it: {command}"]

    def _on_values(self, groups: list[Group]) -> list[str]:
        spellings = [group.outcome for group in groups if isinstance(group.outcome, Spelling)]
        indices = [view for each in spellings for view in each.views if view.is_index]
        if not indices:
            return ["No tensor's values are saved."]
        if all(view.values is None for view in indices):
            return ["Its indices are drawn at random, not the real ones, which the source lacks."]
        return [
            f"Real index values are saved in {self._indices}/. They can be token ids or labels, so"
            " take care where you share them. No other tensor's values are saved."
        ]


def _refusal(group: Group) -> str | None:
    """Why the config's own rules refuse a group's case, if they do."""
    cases = Cases("regions.py", "indices", "", "cpu")
    text = _flow({"cases": [cases.add(group)]})
    with TemporaryDirectory() as folder:
        _create(Path(folder), cases.files() | {"case.yaml": text.encode()})
        try:
            load_suite(Path(folder, "case.yaml"))
        except ConfigError as error:
            return str(error).splitlines()[0].partition("cases[0]")[2].lstrip(".: ")
    return None


def _entry(case: dict[str, Any], group: Group, whole: float) -> str:
    remarks = [percent(group.time, whole)]
    if others := [word(maker) for maker, _ in group.makers.most_common()[1:] if maker]:
        more = " and others" if others[OTHER_MAKERS:] else ""
        remarks.append(f"also in {', '.join(others[:OTHER_MAKERS])}{more}")
    if group.variants > 1:
        remarks.append(f"stands for {group.variants} calls of about this size")
    first, *rest = (f"{key}: {_flow(value)}" for key, value in case.items())
    return "\n    ".join([f"  - {first}  # {'; '.join(remarks)}", *rest]) + "\n"


def _flow(value: Any) -> str:
    plain = [str(value).strip("()") if isinstance(value, complex) else value]
    options: dict[str, Any] = {"width": inf, "sort_keys": False, "allow_unicode": True}
    return str(yaml.safe_dump(plain, default_flow_style=True, **options)).strip()[1:-1]


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _create(folder: Path, files: dict[str, bytes]) -> None:
    """All of the files, or none."""
    made: list[Path] = []
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                made.append(folder / name)
                file.write(content)
    except BaseException:
        for path in made:
            path.unlink()
            if path.parent != folder:
                with suppress(OSError):
                    path.parent.rmdir()
        raise
