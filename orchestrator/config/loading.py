"""From a config's name and the command line's options to a `Suite`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.config import backends, limits, mapping
from orchestrator.config.entries import Entry, expand, read_entry
from orchestrator.config.files import File, read_all
from orchestrator.config.overrides import Options, Overrides, parse
from orchestrator.config.paths import find_config
from orchestrator.config.problems import ConfigError, Invalid, Location, Problems, closest, unknown
from orchestrator.config.suite import Suite
from runners.worker.case import Case

SWEEP_STEPS = 9
"""What `threads: sweep` counts as against the limit on cells: 1, 2, 4 ... 256."""


def load_suite(config: str | Path | Mapping[str, Any], overrides: Overrides | None = None) -> Suite:
    """Of a path, a shipped suite's name or a mapping. Raises `ConfigError` with every problem."""
    problems, content = Problems(), None
    if isinstance(config, Mapping):
        path, content, config = mapping.PATH, mapping.as_yaml(config, problems), ""
        if problems:
            raise problems.error()
    else:
        try:
            path = find_config(str(config), Path())
        except Invalid as invalid:
            raise ConfigError(f"{config}: {invalid}") from None
    options = parse(overrides or Overrides(), problems)
    files = read_all(path, problems, content)
    if not files:
        raise problems.error()
    main = files[-1]
    chosen, baseline = backends.choose(main, options, problems)
    devices = options.devices or main.spec.devices
    threads: Any = tuple(options.threads or main.spec.threads)
    sweep = threads == ("sweep",)
    cells_a_case = len(chosen) * (SWEEP_STEPS if sweep else len(threads))
    entries = _entries(files, options, cells_a_case, problems)
    cases = _cases(entries, options, problems)
    _check_sizes(files, problems)
    if not entries and not problems:
        problems.add(main.location.at("cases"), "there are none; add a case or an `include`")
    if problems:
        raise problems.error()
    return Suite(
        name=main.spec.name or path.stem,
        source=str(config),
        backends=tuple(chosen),
        baseline=baseline,
        devices=tuple(devices) if devices else None,
        threads="sweep" if sweep else threads,
        timeout=main.spec.timeout,
        cache=main.spec.cache,
        seed=main.seed,
        cases=_selected(cases, options),
        runs=options.runs,
        warmups=options.warmups,
    )


def _entries(
    files: list[File], options: Options, cells_a_case: int, problems: Problems
) -> list[Entry]:
    """Stops at the limits before anything is expanded."""
    entries, count = [], 0
    for file in files:
        for position, data in enumerate(file.spec.cases):
            if entry := read_entry(data, file.location.at("cases", position), file, problems):
                entries.append(entry)
                count += entry.count(options.dtypes)
                if count > limits.CASES or count * cells_a_case > limits.CELLS:
                    problems.add(
                        entry.location,
                        f"brings the suite to {count:,} cases and {count * cells_a_case:,} cells, "
                        f"over the limit of {limits.CASES:,} cases or {limits.CELLS:,} cells; "
                        "use fewer `params`, or split the config",
                    )
                    raise problems.error()
    return entries


def _check_sizes(files: list[File], problems: Problems) -> None:
    """A misspelt `size` would silently run the cases as they stand."""
    found = (case.get("sizes") for f in files for case in f.spec.cases if isinstance(case, dict))
    known = sorted({name for sizes in found if isinstance(sizes, dict) for name in sizes})
    for file in files:
        if file.spec.size not in (None, *known):
            message = unknown("size", file.spec.size, known) if known else "no case has `sizes`"
            problems.add(file.location.at("size"), message)


def _cases(entries: list[Entry], options: Options, problems: Problems) -> dict[str, list[Case]]:
    cases: dict[str, list[Case]] = {}
    origins: dict[str, Location] = {}
    for entry in entries:
        for name, variants in expand(entry, options.dtypes, problems):
            if origins.get(name) == entry.location:
                advice = "put each param that varies into the name, as in outer_{n}"
                problems.add(entry.location.at("name"), f"makes {name!r} twice; {advice}")
            elif name in origins:
                message = f"{name!r} is also the name at {origins[name].position}; rename one"
                problems.add(entry.location.at("name"), message)
            origins[name], cases[name] = entry.location, variants
    return cases


def _selected(cases: dict[str, list[Case]], options: Options) -> tuple[Case, ...]:
    names = [name for name in cases if options.selects(name)]
    if not names:
        keyword = str(options.keyword)
        part = any(keyword in name for name in cases)
        match = f"*{keyword}*" if part else closest(keyword, cases)
        advice = f"did you mean {match!r}?" if match else "`orchestrate plan` lists the names"
        raise ConfigError(f"-k: no case's name matches {keyword!r}; {advice}")
    selected = tuple(case for name in names for case in cases[name])
    if not selected:
        raise ConfigError("--dtypes: no selected case's op takes any of these; name others")
    return selected
