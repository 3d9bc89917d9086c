"""Write CSV files that are safe from formula injection in spreadsheets."""

import csv
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from upath import UPath

from pixelrail.schema.errors import UsageError

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_OTHER_FORMAT_SUFFIXES = (".parquet", ".pq", ".arrow", ".feather", ".json", ".jsonl", ".xlsx")


def require_replaceable(file: str, last_columns: Sequence[str]) -> None:
    """Raise `UsageError` if `file` is not for CSV, or its header does not end in `last_columns`."""
    if file in ("-", "/dev/stdout"):
        raise UsageError("--csv takes a file. For standard output, use --json.")
    if (path := UPath(file)).suffix.lower() in _OTHER_FORMAT_SUFFIXES:
        raise UsageError(f"--csv writes CSV, but {file} ends in {path.suffix}. Give a .csv file.")
    if path.is_file():
        with path.open("rb") as stream:
            header = stream.readline(1 << 20).strip()
        if header and not header.endswith(",".join(last_columns).encode()):
            raise UsageError(
                f"{file} exists, and this command did not write it. Pass --csv another path."
            )


def write_csv(file: TextIO, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Stream `rows` to a file opened with `newline=""`.

    Text that a spreadsheet would evaluate is prefixed with an apostrophe. Numbers are not.
    """
    write_row = create_row_writer(file)
    write_row(header)
    for row in rows:
        write_row(row)


def create_row_writer(file: TextIO) -> Callable[[Iterable[object]], None]:
    """Return a function that appends one row as `write_csv` does."""
    writer = csv.writer(file)
    return lambda row: writer.writerow(map(_escape_formula, row))


def _escape_formula(cell: object) -> object:
    if cell is None or isinstance(cell, int | float):
        return cell
    text = str(cell)
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{text}" if is_formula else text
