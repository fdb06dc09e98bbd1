"""Reads YAML into dicts, lists and strings, keeping the line of every value.

Scalars stay as they were typed, and the field that receives one decides what it means. So `1e-5`
is a number where a number belongs, `010` is ten, `no` can be a name and `1:30` is never 90.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from orchestrator.config import limits
from orchestrator.config.problems import Keys, Location, Problems

NULLS = ("", "~", "null", "Null", "NULL")
STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|seq|map)")


def read(
    path: Path, problems: Problems, content: bytes | None = None
) -> tuple[dict[str, Any], Location] | None:
    """The file's top-level mapping and its location, or None if a problem stops the reading."""
    location, has_lines = Location(str(path)), content is None
    try:
        if content is None:
            with path.open("rb") as file:
                content = file.read(limits.FILE_BYTES + 1)
        if len(content) > limits.FILE_BYTES:
            message = f"is over the limit of {limits.FILE_BYTES >> 20} MB; use `params` for sweeps"
        else:
            builder = _Builder(content, str(path), problems)
            if isinstance(data := builder.document(), dict):
                return data, builder.root if has_lines else location
            message = "expected a mapping with a `cases:` list"
    except OSError as error:
        message = f"cannot be read: {error.strerror}"
    except yaml.reader.ReaderError as error:
        message = f"is not text ({error.reason} at byte {error.position}); save it as UTF-8"
    except yaml.MarkedYAMLError as error:
        location, message = _syntax_problem(error, content or b"", str(path))
    problems.add(location, message)
    return None


def _syntax_problem(error: yaml.MarkedYAMLError, content: bytes, file: str) -> tuple[Location, str]:
    line = error.problem_mark.line if error.problem_mark else 0
    message = str(error.problem)
    if error.context and error.context_mark:
        message += f" {error.context} that starts on line {error.context_mark.line + 1}"
    text = b"".join(content.splitlines()[line : line + 1])
    if b"\t" in text:
        message += "; indent with spaces, not tabs"
    elif "\N{NO-BREAK SPACE}".encode() in content:
        message += "; the file has no-break spaces, as web pages give: replace them with plain ones"
    elif re.search(rb"\{\w+\}", text):
        message += '; put quotes around text with braces, as in "{n}x{n}"'
    elif not isinstance(error, _Refusal):
        message += "; check the indentation, brackets and quotes"
    return Location(file, lines={(): line + 1}), message


class _Refusal(yaml.MarkedYAMLError):
    """Well-formed YAML that a config cannot be."""

    def __init__(self, message: str, event: Any) -> None:
        super().__init__(problem=message, problem_mark=event.start_mark)


class _Builder:
    """Builds from the parser's events, so that limits hold before anything deep or large exists."""

    def __init__(self, content: bytes, file: str, problems: Problems) -> None:
        self._events: Iterator[Any] = yaml.parse(content, Loader=yaml.CBaseLoader)
        self._problems = problems
        self._lines: dict[Keys, int] = {}
        self._anchors: dict[str, tuple[object, int]] = {}
        self._values = 0
        self.root = Location(file, lines=self._lines)

    def document(self) -> object:
        data = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, ())
                if data is not None and value is not None:
                    raise _Refusal("a second document; remove the `---` or use `include`", event)
                data = data if value is None else value
        return data

    def _value(self, event: Any, keys: Keys) -> object:
        self._lines.setdefault(keys, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Refusal(f"*{event.anchor} needs a finished &{event.anchor} above it", event)
            value, size = self._anchors[event.anchor]
            self._count(size, event)
            return value
        if len(keys) > limits.NESTING:
            raise _Refusal(f"nested deeper than the limit of {limits.NESTING} levels", event)
        if event.tag and not STANDARD_TAG.fullmatch(event.tag):
            raise _Refusal(f"the tag {event.tag} means nothing in a config; remove it", event)
        before = self._values
        self._count(1, event)
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(keys)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(keys)
        else:
            value = None if not event.style and event.value in NULLS else event.value
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _until(self, end: type[yaml.Event]) -> Iterator[Any]:
        return takewhile(lambda event: not isinstance(event, end), self._events)

    def _count(self, values: int, event: Any) -> None:
        self._values += values
        if self._values > limits.VALUES:
            message = f"over the limit of {limits.VALUES:,} values, aliases expanded; use `params`"
            raise _Refusal(message, event)

    def _sequence(self, keys: Keys) -> list[object]:
        items: list[object] = []
        previous_end = None
        for event in self._until(yaml.SequenceEndEvent):
            here = (*keys, len(items))
            items.append(self._value(event, here))
            scalar = isinstance(event, yaml.ScalarEvent)
            touches = scalar and previous_end == event.start_mark.index - 1
            if touches and re.fullmatch(r"0\d\d", event.value):
                message = f"',{event.value}' starts a new item; write 1000 or 1_000, not 1,000"
                self._problems.add(self.root.at(*here), message)
            previous_end = event.end_mark.index
        return items

    def _mapping(self, keys: Keys) -> dict[str, object]:
        own: dict[str, object] = {}
        for event in self._until(yaml.MappingEndEvent):
            if not hasattr(event, "value"):
                raise _Refusal("a key must be a word", event)
            here = (*keys, event.value)
            if event.value in own:
                message = f"repeats the key on line {self._lines[here]}; keep one of them"
                self._problems.add(self.root.at(*here), message)
            self._lines[here] = event.start_mark.line + 1
            own[event.value] = self._value(next(self._events), here)
        merged = own.pop("<<", [])
        for source in merged if isinstance(merged, list) else [merged]:
            if isinstance(source, dict):
                own |= {key: value for key, value in source.items() if key not in own}
            else:
                self._problems.add(self.root.at(*keys, "<<"), "only mappings can be merged")
        return own
