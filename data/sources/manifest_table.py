"""Parse delimited text, including spreadsheet exports, into a table. Every cell is text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pixelrail.data.sources.listing import open_file
from pixelrail.data.sources.split_columns import normalize_column_name
from pixelrail.schema.errors import DataRejectedError

DELIMITERS = ",;\t|"
MAX_PREAMBLE_ROWS = 30  # lines searched for the header
MAX_CELL_LENGTH = 2**26  # a run-length mask exceeds the default of `csv`

type RowPredicate = Callable[[Sequence[str]], bool]


class NotAManifestError(DataRejectedError):
    """The file is not a table with a column of image files."""


@dataclass(frozen=True)
class Table:
    path: str
    delimiter: str
    names: Sequence[str]  # `column 1` and so on, if the file has no header
    records: Sequence[tuple[int, list[str]]]  # line number, and at least a cell per name

    def get_column(self, index: int) -> list[str]:
        return [cells[index] for _, cells in self.records]

    def require_single_lines(self, columns: Sequence[int]) -> None:
        """Reject an unclosed quote, which consumes the following rows. A slice may span lines."""
        for line, cells in self.records:
            rest = [text for cell in cells for text in cell.splitlines()[1:] if text.strip()]
            has_embedded_rows = bool(rest) and all(
                text.count(self.delimiter) >= len(self.names) - 1 for text in rest
            )
            if has_embedded_rows or any(re.search(r"[\r\n]", cells[index]) for index in columns):
                raise _create_quote_error(self.path, line)


def read_table(
    path: str, is_header: RowPredicate, is_record: RowPredicate, allow_one_column: bool = False
) -> Table:
    """Read a table from the first line for which `is_header` is true.

    Without one, it starts at the first line with the usual number of cells, which is its header
    unless `is_record` is true for it.
    """
    with open_file(path) as file:
        content = file.read()
    try:
        lines = io.StringIO(content.decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataRejectedError(
            f"{path}, line {line}, is not UTF-8. Save it as CSV UTF-8."
        ) from None
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    preamble = itertools.product(enumerate(lines[:MAX_PREAMBLE_ROWS]), DELIMITERS)
    headers = ((i, each) for (i, text), each in preamble if is_header(_split_cells(text, each)))
    head = lines[: 2 * MAX_PREAMBLE_ROWS]
    start, delimiter = (
        next(headers, None)
        or (allow_one_column and _find_single_column(head, is_record))
        or _find_first_row(path, head)
    )
    names = _split_cells(lines[start], delimiter)
    below = _split_cells("".join(lines[start + 1 : start + 2]), delimiter)
    has_merged_cells = names.count("") > 1 and len(below) == len(names) and all(below)
    if has_merged_cells and not (is_header(names) or is_record(names) or is_record(below)):
        names, start = below, start + 1  # the first line only groups the columns
    if is_header(names) or not is_record(names):
        start += 1
    else:
        names = [f"column {number}" for number in range(1, len(names) + 1)]
    key_counts = Counter(filter(None, map(normalize_column_name, names)))
    if duplicate := next((key for key, count in key_counts.items() if count > 1), None):
        raise DataRejectedError(f"{path}, line {start}: two columns are `{duplicate}`. Rename one.")
    return Table(path, delimiter, names, list(_read_records(path, lines, start, delimiter, names)))


def _find_single_column(lines: Sequence[str], is_record: RowPredicate) -> tuple[int, str] | None:
    """Like `_find_first_row`, if most lines are one cell. Commas then belong to the paths."""
    rows = [(index, line.strip()) for index, line in enumerate(lines) if line.strip()]
    if not rows or any(len(_split_cells(rows[0][1], each)) > 1 for each in DELIMITERS):
        return None
    single_count = sum(all(len(_split_cells(t, d)) == 1 for d in DELIMITERS) for _, t in rows)
    start, text = rows[0]
    is_space_delimited = " " in text and not is_record(_split_cells(rows[-1][1], "\t"))
    return (start, "\t") if single_count >= len(rows) / 2 and not is_space_delimited else None


def _find_first_row(path: str, lines: Sequence[str]) -> tuple[int, str]:
    """Return the index of the table's first line, and the delimiter that splits most evenly."""
    candidates = []
    for delimiter in f"{DELIMITERS} ":
        rows = [_split_cells(line, delimiter) for line in lines]
        widths = Counter(len(cells) for cells in rows if any(cells))
        for width, row_count in widths.most_common(1):
            # A spreadsheet pads its title rows with empty cells.
            starts = [
                index
                for index, cells in enumerate(rows)
                if len(cells) == width and sum(map(bool, cells)) > 1
            ]
            if starts:
                candidates.append(((delimiter != " ", row_count), starts[0], delimiter))
    if not candidates:
        first_line = next((line.strip()[:100] for line in lines if line.strip()), None)
        found = f"has only the column `{first_line}`" if first_line else "is empty"
        raise NotAManifestError(f"{path} {found}. A manifest needs columns such as: path,label")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _split_cells(line: str, delimiter: str) -> list[str]:
    line = line[:MAX_CELL_LENGTH].strip(" \r\n")
    (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in cells]


def _read_records(
    path: str, lines: Sequence[str], start: int, delimiter: str, names: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and cells != names:  # concatenated files repeat the header
                yield line, cells + [""] * (len(names) - len(cells))
            line = start + reader.line_num + 1
    except csv.Error:
        raise _create_quote_error(path, line) from None


def _create_quote_error(path: str, line: int) -> DataRejectedError:
    return DataRejectedError(
        f"{path}, line {line}: a quote is not closed on its line. "
        "Close it, or remove the line break from its cell."
    )
