"""The `orchestrate` command. It only parses and calls, and imports late to answer quickly."""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option, echo

from orchestrator.streams import steady_streams

if TYPE_CHECKING:
    from orchestrator.config.suite import Suite

FAILURE, USAGE, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="""Checked, interleaved benchmarks of tensor kernels.

    `orchestrate CONFIG` is short for `orchestrate run CONFIG`; see `orchestrate run --help` for
    its options. CONFIG is a YAML file, or a shipped suite such as smoke, quick or full.""",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


Language = Enum("Language", {name: name for name in ("python", "rust", "c", "triton")})  # type: ignore[misc]
Config = Annotated[str, Argument(metavar="CONFIG", help="A YAML file, or a shipped suite's name.")]
Threads = Annotated[
    str | None,
    Option("--threads", "--num-threads", metavar="1,2,max", help="Thread counts, or `sweep`."),
]
Dtypes = Annotated[str | None, Option(metavar="f64,c64", help="Replace every case's dtypes.")]
Backends = Annotated[str | None, Option(metavar="torch,rust", help="Only these backends.")]
Devices = Annotated[str | None, Option(metavar="cpu,cuda", help="Only these devices.")]
Keyword = Annotated[
    str | None, Option("-k", "--keyword", metavar="GLOB", help="Only cases whose names match.")
]
Runs = Annotated[
    int | None, Option(metavar="N", help="Exactly N rounds, however wide the interval.")
]
Warmups = Annotated[int | None, Option(metavar="N", help="Untimed calls before the first round.")]
Baseline = Annotated[
    str | None, Option(metavar="NAME", help="The backend that speed-ups refer to.")
]
Output = Annotated[Path | None, Option("--output", "-o", metavar="DIR", help="Where to write.")]


def _suite(context: typer.Context) -> "Suite":
    """The config, with those of the command's options that override it."""
    from orchestrator.config import ConfigError, Overrides, load_suite

    given = {name: value for name, value in context.params.items() if hasattr(Overrides, name)}
    with _refusing(ConfigError):
        return load_suite(context.params["config"], Overrides(**given))


@contextmanager
def _refusing(*errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        echo(str(error), err=True)
        raise typer.Exit(USAGE) from None


@app.command()
def run(
    context: typer.Context,
    config: Config,
    output: Output = None,
    threads: Threads = None,
    dtypes: Dtypes = None,
    backends: Backends = None,
    devices: Devices = None,
    keyword: Keyword = None,
    runs: Runs = None,
    warmups: Warmups = None,
    baseline: Baseline = None,
    against: Annotated[
        str | None,
        Option(metavar="REV", help="Also time your code as of a git revision; exit 1 if slower."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Measure only what is missing.")] = False,
    slurm: Annotated[
        str | None, Option(metavar="SPEC", help="Shard the cases over Slurm jobs.")
    ] = None,
) -> None:
    """Check and time every cell, and write the report."""
    suite = _suite(context)
    if against is not None:
        if slurm is not None:
            raise typer.BadParameter("--against times both sides on this machine; drop --slurm")
        raise typer.Exit(_gate(suite, against, ["orchestrate", *context.obj], output, resume))

    from orchestrator.config import ConfigError
    from orchestrator.report.terminal import print_summary
    from orchestrator.results import RunError
    from orchestrator.results.schema import FAILED
    from orchestrator.running import Interrupted, run_suite

    with _refusing(ConfigError, RunError):
        try:
            result = run_suite(suite, ["orchestrate", *context.obj], output, resume, slurm)
            failed = result.results["status"].is_in(FAILED).any() or not result.complete
            status = FAILURE if failed else 0
        except Interrupted as interruption:
            result, status = interruption.run, INTERRUPTED
    print_summary(result)
    if not result.complete:
        echo(f"Cases are missing. To go on, add: --output {result.directory} --resume", err=True)
    echo(f"Report: {result.directory}/report.html")
    raise typer.Exit(status)


def _gate(
    suite: "Suite", revision: str, command: list[str], output: Path | None, resume: bool
) -> int:
    from orchestrator.compare.against import against
    from orchestrator.measuring.workers import nursery_for
    from orchestrator.report.terminal import print_summary
    from orchestrator.results import RunError

    with _refusing(RunError), nursery_for(suite) as nursery:
        comparison = against(suite, revision, nursery, command, output, resume)
        assert comparison.run.directory is not None
        page = comparison.write_report(comparison.run.directory)
    print_summary(comparison.run)
    comparison.print()
    echo(f"Report: {page}\nFor a pull request: {page.with_name('against.md')}")
    return FAILURE if comparison.failed else 0


@app.command()
def history(
    context: typer.Context,
    config: Config,
    span: Annotated[str, Argument(metavar="A..B", help="A range of git commits.")],
    output: Output = None,
    threads: Threads = None,
    dtypes: Dtypes = None,
    backends: Backends = None,
    devices: Devices = None,
    keyword: Keyword = None,
    runs: Runs = None,
    warmups: Warmups = None,
) -> None:
    """Chart each case over a range of commits, and name the commit of each step."""
    suite = _suite(context)

    from orchestrator.history import trace
    from orchestrator.results import RunError

    with _refusing(RunError):
        found, page = trace(suite, span, output)
    found.print()
    echo(f"Report: {page}")


@app.command()
def plan(
    context: typer.Context,
    config: Config,
    threads: Threads = None,
    dtypes: Dtypes = None,
    backends: Backends = None,
    devices: Devices = None,
    keyword: Keyword = None,
) -> None:
    """Show what would run, its peak memory and rough duration."""
    from orchestrator.machine import Machine
    from orchestrator.planning.preview import preview

    echo("\n".join(preview(_suite(context), Machine.here())))


@app.command()
def check(
    context: typer.Context,
    config: Config,
    threads: Threads = None,
    dtypes: Dtypes = None,
    backends: Backends = None,
    devices: Devices = None,
    keyword: Keyword = None,
) -> None:
    """Check every backend without timing it.

    With no GPU, Triton kernels run on the CPU under a checked interpreter.
    """
    suite = _suite(context)

    from orchestrator.results import RunError
    from orchestrator.running.checking import check_suite

    with _refusing(RunError):
        raise typer.Exit(0 if check_suite(suite, echo) else FAILURE)


@app.command()
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run directories or CSV files.")],
    output: Output = None,
    baseline: Baseline = None,
) -> None:
    """Merge runs or CSV files into one report."""
    from orchestrator.compare.against import RECORD, recorded
    from orchestrator.report import write_report
    from orchestrator.report.terminal import print_summary
    from orchestrator.results import RunError, load, merge, save
    from orchestrator.results.baseline import rebased
    from orchestrator.running.directories import new_directory, refuse_overwrite

    with _refusing(RunError):
        result = merge([load(path) for path in runs])
        if baseline is not None:
            result = rebased(result, baseline)
        if len(runs) == 1 and runs[0].is_dir() and output in (None, runs[0]):
            output = runs[0]
        else:
            output = output or new_directory("merged")
            refuse_overwrite(output)
            save(result, output)
        if (output / RECORD).exists():
            path = recorded(result, output / RECORD).write_report(output)
        else:
            path = write_report(result, output)
    print_summary(result)
    echo(f"Report: {path}")


@app.command()
def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="The run to hold the new one to.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The run under test.")],
    threshold: Annotated[float, Option(min=0, help="The slowdown that is a regression.")] = 0.05,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown instead.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Also write an HTML report.")
    ] = None,
) -> None:
    """Exit with 1 if NEW has a regression against OLD."""
    from orchestrator import compare as comparing
    from orchestrator.results import RunError, load
    from orchestrator.running.directories import refuse_overwrite

    with _refusing(RunError):
        comparison = comparing.compare(load(old), load(new), threshold)
        if output is not None:
            refuse_overwrite(output)
            echo(f"Report: {comparison.write_report(output)}", err=True)
    if markdown:
        echo(comparison.markdown())
    else:
        comparison.print()
    raise typer.Exit(FAILURE if comparison.failed else 0)


@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
def capture(
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A script, a profiler trace or an operator log.")
    ],
    arguments: Annotated[
        list[str] | None, Argument(metavar="[ARGS]...", help="The script's. After --, all are.")
    ] = None,
    output: Annotated[Path, Option(metavar="FILE", help="The config.")] = Path("model.yaml"),
) -> None:
    """Write a config of the memory-bound calls that a program makes."""
    from orchestrator.capturing import CaptureError, ScriptFailed, capture_source

    try:
        with _refusing(CaptureError):
            echo("\n".join(capture_source(source, arguments or [], output)))
    except ScriptFailed as failure:
        echo(f"{failure} Nothing was written.", err=True)
        raise typer.Exit(FAILURE) from None


@app.command()
def init(
    language: Annotated[Language, Argument(help="What the backend is written in.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write it.")],
) -> None:
    """Write a small working backend, and a suite that runs it."""
    from orchestrator.building.starters import write_starter

    with _refusing(OSError):
        written = write_starter(language.value, folder)
    echo(f"Wrote {', '.join(map(str, written))}.")
    echo(f"Run it: {shlex.join(['orchestrate', str(folder / 'suite.yaml')])}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a config, for editors."""
    from orchestrator.config import json_schema

    echo(json.dumps(json_schema(), indent=2))


@steady_streams()
def main(arguments: Sequence[str] | None = None) -> None:
    typed = list(sys.argv[1:] if arguments is None else arguments)
    commands = [info.callback.__name__ for info in app.registered_commands if info.callback]
    named = not typed or typed[0] in (*commands, "-h", "--help")
    app(typed if named else ["run", *typed], prog_name="orchestrate", obj=typed)
