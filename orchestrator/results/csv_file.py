"""Results as CSV: ours, and the nine columns that strided-rs's benchmark script writes."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.results.run import Run, RunError
from orchestrator.results.schema import FORMAT_VERSION, RESULTS, STATUSES
from orchestrator.results.unchecked import mark_unchecked

NINE_COLUMNS = RESULTS.names()[:9]

# A spreadsheet takes a field that starts with one of these for a formula (OWASP's list), unless an
# apostrophe comes first. A leading apostrophe gets one too, so that reading can undo it.
FORMULA_START = r"[=+\-@\t\r']"

Record = dict[str, str]


def csv_text(results: pl.DataFrame) -> str:
    return results.with_columns(
        pl.col(pl.String).str.replace(f"^({FORMULA_START})", "'${1}")
    ).write_csv()


def read_csv(path: Path) -> Run:
    try:
        records = dict(_records(path.read_bytes().decode("utf-8-sig")))
        mark = _decimal_mark(list(records.values()))
        rows = [_row(line, record, mark) for line, record in records.items()]
    except UnicodeDecodeError as error:
        raise RunError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (ValueError, csv.Error) as error:
        raise RunError(f"{path}: {error}") from error
    if not rows:
        raise RunError(f"{path} has a header and no rows. Name a file that holds results.")
    others = {name: pl.String for name in rows[0] if name not in RESULTS}
    results = pl.DataFrame(rows, schema={**RESULTS, **others})
    if "checked" not in rows[0]:
        results = mark_unchecked(results)
    meta = {"format_version": FORMAT_VERSION, "config": {"name": path.stem}, "file": path.name}
    return Run(results, pl.DataFrame(), meta)


def _records(text: str) -> Iterator[tuple[int, Record]]:
    """Each row below the header with its line number. Files joined by `cat` repeat the header."""
    separator = re.search(r"""median.ms["' ]*([,;\t|])( ?)""", text, re.IGNORECASE)
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator[1] if separator else ",",
        skipinitialspace=bool(separator and separator[2]),
    )
    header: list[str] = []
    nearest, known = 0, set[str]()
    for fields in reader:
        names = [re.sub(r"[\s-]", "_", field.strip().lower()) for field in fields]
        if len(known) < len(found := set(names) & set(NINE_COLUMNS)):
            nearest, known = reader.line_num, found
        is_comment = "".join(fields).startswith("#") and len(fields) < len(NINE_COLUMNS)
        if {"benchmark", "backend"} <= set(names):
            header = names
            _require_columns(reader.line_num, found)
        elif header and "".join(fields).strip() and not is_comment:
            if any(fields[len(header) :]) or len(fields) <= max(map(header.index, NINE_COLUMNS)):
                raise ValueError(
                    f"line {reader.line_num} has {len(fields)} fields, and the header "
                    f"{len(header)}. Mend or remove that line."
                )
            padded = fields + [""] * len(header)
            yield reader.line_num, {n: f for n, f in zip(header, padded, strict=False) if n}
    if not known:
        raise ValueError(f"found no header. A results file starts with {','.join(NINE_COLUMNS)}")
    _require_columns(nearest, known)


def _require_columns(line: int, names: set[str]) -> None:
    if absent := [name for name in NINE_COLUMNS if name not in names]:
        raise ValueError(f"line {line}: add the columns {', '.join(absent)}.")


def _decimal_mark(records: list[Record]) -> str | None:
    """Point or comma, where a time shows which: `1,250` alone could be either."""
    times = [record[name].strip() for record in records for name in ("median_ms", "iqr_ms")]
    for time in times:
        marks = re.findall("[.,]", time)
        if marks and not re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+|[1-9]\d{0,2}(\.\d{3})+", time):
            return str(marks[-1])
    return None if any("," in time for time in times) else "."


def _row(line: int, record: Record, mark: str | None) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, field in record.items():
        try:
            # Our own file's text is exact; other files may have been padded to line up.
            row[name] = _value(name, field if "checked" in record else field.strip(), mark)
        except ValueError as error:
            raise ValueError(f"line {line}: {name} is {field!r}: {error}.") from error
    for name in ("benchmark", "dtype", "backend", "status"):
        if row[name] is None:
            raise ValueError(f"line {line}: {name} is empty. Fill it in, or remove the line.")
    status, _, detail = row["status"].partition(":")
    if status.strip().lower() not in STATUSES:
        status, detail = "error", row["status"]
    row["status"] = status.strip().lower()
    row["detail"] = row.get("detail") or detail.strip() or None
    if row["status"] != "ok":
        row["median_ms"] = row["iqr_ms"] = None
    elif row["median_ms"] is None:
        raise ValueError(f"line {line}: an ok row needs a median_ms. Mend or remove it.")
    elif not row["median_ms"]:
        row |= {"median_ms": None, "iqr_ms": None, "detail": "too quick for its harness's clock"}
    return row


def _value(name: str, field: str, mark: str | None) -> str | float | bool | None:
    kind = RESULTS.get(name, pl.String)
    if kind == pl.String:
        return re.sub(f"^'(?={FORMULA_START})", "", field) or None
    field = field.strip().lower()
    # strided-rs writes `unset` for the threads when no thread variable was set.
    if field in ("", "unset", "nan", "na", "n/a", "null", "none", "-"):
        return None
    if kind == pl.Boolean:
        return field == "true"
    number = _number(field, mark)
    if kind == pl.Float64:
        return number
    if not number.is_integer():
        raise ValueError("write a whole number")
    return int(number)


def _number(field: str, mark: str | None) -> float:
    if mark is None and "," in field:
        raise ValueError("the comma could mark decimals or thousands; write a decimal point")
    thousands = "." if mark == "," else ","
    plain = re.sub(rf"(?<=\d)[{thousands}\s'](?=\d{{3}}(\D|$))", "", field)
    try:
        number = float(plain.replace(",", ".") if mark == "," else plain)
    except ValueError:
        number = math.nan
    if not 0 <= number < 2**63:
        raise ValueError("write a plain number, zero or more")
    return number
