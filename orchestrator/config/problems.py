"""What is wrong with a config, where, and what to do about it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Self

Keys = tuple[str | int, ...]


class ConfigError(Exception):
    """A config or an option that cannot be run. Its text has one line for each problem."""


class Invalid(ValueError):
    """One problem, at `keys` below whatever is being resolved."""

    def __init__(self, message: str, *keys: str | int) -> None:
        super().__init__(message)
        self.keys: Keys = keys


@dataclass(frozen=True)
class Location:
    """A value in a file, or below `COMMAND_LINE`, which has neither a file nor lines."""

    file: str
    keys: Keys = ()
    lines: Mapping[Keys, int] = field(default_factory=dict, compare=False, repr=False)

    def at(self, *keys: str | int) -> Self:
        return type(self)(self.file, self.keys + keys, self.lines)

    @property
    def line(self) -> int:
        """The line of the value, or of the nearest one around it that is written out; else 0."""
        around = (self.keys[:length] for length in range(len(self.keys), -1, -1))
        return next((self.lines[keys] for keys in around if keys in self.lines), 0)

    @property
    def position(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        if not self.file:
            return "--" + " ".join(key for key in self.keys if isinstance(key, str))
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        return f"{self.position}: {path.removeprefix('.')}" if path else self.position


COMMAND_LINE = Location("")


class Problems:
    """Collects problems, so that one attempt shows them all."""

    def __init__(self) -> None:
        self._found: dict[Location, str] = {}
        self._misspelt: set[Location] = set()

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, location: Location, message: str) -> None:
        """Keeps the first at each location: a sweep would repeat it for every point."""
        self._found.setdefault(location, message)

    def add_unknown_key(self, location: Location, known: list[str]) -> None:
        *around, key = location.keys
        self.add(location, unknown("key", key, known))
        if meant := closest(str(key), known):
            self._misspelt.add(Location(location.file, (*around, meant)))

    def add_missing_key(self, location: Location, message: str) -> None:
        """Says nothing of a key that is there, but misspelt."""
        if location not in self._misspelt:
            self.add(location, message)

    @contextmanager
    def catching(self, location: Location, suffix: str = "") -> Iterator[None]:
        """Records an `Invalid`, or a group of them, below `location`."""
        try:
            yield
        except* Invalid as group:
            for invalid in group.exceptions:
                assert isinstance(invalid, Invalid)
                self.add(location.at(*invalid.keys), f"{invalid}{suffix}")

    def error(self) -> ConfigError:
        locations = sorted(self._found, key=lambda location: (location.file, location.line))
        return ConfigError(
            "\n".join(f"{location}: {self._found[location]}" for location in locations)
        )


def closest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(word.lower(), list(known), n=1)), None)


def unknown(kind: str, word: object, known: Iterable[str]) -> str:
    """The message for a word that is none of `known`."""
    choices = list(known)
    # Between two there is no need to guess, and `gpu` would be taken for `cpu`.
    if len(choices) > 2 and (match := closest(str(word), choices)):
        return f"unknown {kind} {word!r}; did you mean {match!r}?"
    return f"unknown {kind} {word!r}; use one of {', '.join(choices)}"
