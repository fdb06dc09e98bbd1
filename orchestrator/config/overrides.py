"""Command-line options that replace settings of a config. They follow the same rules."""

from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase

from orchestrator.config.fields import (
    DeviceName,
    DTypeName,
    Natural,
    Positive,
    Several,
    Text,
    Threads,
)
from orchestrator.config.problems import COMMAND_LINE, Problems
from orchestrator.config.validation import Spec, salvage


@dataclass(frozen=True)
class Overrides:
    """The options as they were typed. None leaves the config's own setting."""

    threads: str | None = None
    dtypes: str | None = None
    backends: str | None = None
    devices: str | None = None
    keyword: str | None = None
    runs: int | None = None
    warmups: int | None = None
    baseline: str | None = None


class Options(Spec):
    threads: Threads | None = None
    dtypes: Several[DTypeName] | None = None
    backends: Several[Text] | None = None
    devices: Several[DeviceName] | None = None
    keyword: str | None = None
    runs: Positive | None = None
    warmups: Natural | None = None
    baseline: Text | None = None

    def selects(self, name: str) -> bool:
        """`-k` is a glob, but a name that holds `[` or `*` still matches itself."""
        return self.keyword in (None, name) or fnmatchcase(name, str(self.keyword))


def parse(overrides: Overrides, problems: Problems) -> Options:
    options, _ = salvage(Options, asdict(overrides), COMMAND_LINE, problems)
    return options
