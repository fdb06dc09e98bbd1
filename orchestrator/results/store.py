"""A run's directory on disk."""

import io
import json
import os
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.results.csv_file import csv_text, read_csv
from orchestrator.results.run import Run, RunError
from orchestrator.results.schema import CELL, FORMAT_VERSION


def write_atomically(path: Path, content: bytes) -> None:
    """A reader, even after a crash or a full disk, finds the old file or the whole new one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(
            f"cannot write {path}: {error.strerror}. Free some space or choose another --output."
        ) from error


def save(run: Run, directory: str | Path) -> None:
    """Write the tables, and run.json last, so that it never claims more than is there."""
    meta = {"format_version": FORMAT_VERSION, **run.meta}
    files = {
        "samples.parquet": _parquet(run.samples),
        "results.parquet": _parquet(run.results),
        "results.csv": csv_text(run.results).encode(),
        "run.json": (json.dumps(meta, indent=1) + "\n").encode(),
    }
    for name, content in files.items():
        write_atomically(Path(directory, name), content)
    run.directory = Path(directory)


def load(path: str | Path) -> Run:
    """Open a run's directory, one of the files in it, or a CSV file of results."""
    path = Path(path)
    try:
        if not path.exists():
            raise RunError(f"{path} does not exist. Name a run's directory or a CSV file.")
        if path.is_dir():
            return _load_directory(path)
        if path.suffix in (".parquet", ".json", ".html"):
            return _load_directory(path.parent)
        return read_csv(path)
    except OSError as error:
        raise RunError(f"cannot read {path}: {error}. Check the path and its rights.") from error


def _load_directory(directory: Path) -> Run:
    if not (directory / "run.json").is_file():
        raise RunError(
            f"{directory} is not a run: it has no run.json. "
            "Name the directory that `orchestrate` printed, or a CSV file."
        )
    meta = _read_meta(directory / "run.json")
    if (directory / "results.parquet").exists():
        results = _read_parquet(directory / "results.parquet")
    elif (directory / "results.csv").exists():
        results = read_csv(directory / "results.csv").results
    else:
        raise RunError(
            f"{directory} has no results.parquet. If the run was cut short, finish it with "
            f"`orchestrate CONFIG --output {directory} --resume`."
        )
    samples = directory / "samples.parquet"
    return Run(
        results, _read_parquet(samples) if samples.exists() else pl.DataFrame(), meta, directory
    )


def _read_meta(path: Path) -> dict[str, Any]:
    try:
        meta: dict[str, Any] = json.loads(path.read_bytes())
        version = int(meta["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(
            f"{path} is not JSON with a format_version ({error}). Restore it, or run again."
        ) from error
    if version > FORMAT_VERSION:
        raise RunError(
            f"{path} has format_version {version}, and this stridebench reads up to "
            f"{FORMAT_VERSION}. Upgrade stridebench to open it."
        )
    return meta


def _read_parquet(path: Path) -> pl.DataFrame:
    try:
        table = pl.read_parquet(path.read_bytes())
        table.select(CELL)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise RunError(f"{path} is damaged ({reason}). Restore it, or run again.") from error
    return table


def _parquet(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()
