"""Write the rows of a batch job as CSV or Parquet. The file appears only when it is complete."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from upath import UPath

from pixelrail.data.csv_writer import create_row_writer, require_replaceable
from pixelrail.data.sources.listing import escape_name
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.filesystem import is_local, open_atomically
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.model_card import ModelCard

ROW_GROUP_SIZE = 8192
PARQUET_MARKER = b"pixelrail.model_id"  # a key of the schema's metadata

type RowWriter = Callable[[Mapping[str, Any]], None]


class TableFile:
    """Raises `UsageError` for a `path` that it must not replace, so create it before the job."""

    option: str

    def __init__(self, path: str, card: ModelCard, has_videos: bool = False) -> None:
        file = UPath(path)
        if path == "-" or (file.exists() and not file.is_file()):
            raise UsageError(f"{self.option} takes a file. For standard output, use --json.")
        self._require_replaceable(path)
        self.path = UPath(os.path.realpath(file.path)) if is_local(file) else file
        task_columns = get_task(card.task).predictions.get_table_columns(card.classes)
        frame_columns = {"frame": int, "time": float} if has_videos else {}
        self._columns = {"path": str, **frame_columns, **task_columns, "version": int, "error": str}
        self._model_id = card.model_id

    @contextlib.contextmanager
    def open_writer(self, job_name: str) -> Iterator[RowWriter]:
        """Yield a function that appends a row. A missing cell is empty in CSV, null in Parquet."""
        with open_atomically(self.path, job_name) as file, self._encode_rows(file) as write_row:
            yield write_row

    def _require_replaceable(self, path: str) -> None:
        raise NotImplementedError

    def _encode_rows(self, file: BinaryIO) -> AbstractContextManager[RowWriter]:
        raise NotImplementedError


class CsvFile(TableFile):
    option = "--csv"

    def _require_replaceable(self, path: str) -> None:
        require_replaceable(path, ("version", "error"))

    @contextlib.contextmanager
    def _encode_rows(self, file: BinaryIO) -> Iterator[RowWriter]:
        stream = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        write_cells = create_row_writer(stream)
        write_cells(self._columns)
        yield lambda row: write_cells(_format_cell(row.get(name)) for name in self._columns)
        stream.detach()


class ParquetFile(TableFile):
    option = "--parquet"

    def _require_replaceable(self, path: str) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if (file := UPath(path)).exists() and file.stat().st_size:
            with file.open("rb") as stream, contextlib.suppress(pa.ArrowException, OSError):
                if PARQUET_MARKER in (pq.read_schema(stream).metadata or {}):
                    return
            raise UsageError(
                f"{path} exists, and this command did not write it. Pass --parquet another path."
            )

    @contextlib.contextmanager
    def _encode_rows(self, file: BinaryIO) -> Iterator[RowWriter]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
        fields = [(name, types[cell_type]) for name, cell_type in self._columns.items()]
        schema = pa.schema(fields, {PARQUET_MARKER: self._model_id})
        rows: list[dict[str, Any]] = []

        def write_row_group() -> None:
            writer.write_table(pa.Table.from_pylist(rows, schema))
            rows.clear()

        def write_row(row: Mapping[str, Any]) -> None:
            if len(rows) == ROW_GROUP_SIZE:
                write_row_group()
            rows.append({k: escape_name(v) if isinstance(v, str) else v for k, v in row.items()})

        with pq.ParquetWriter(file, schema) as writer:
            yield write_row
            write_row_group()


def _format_cell(cell: object) -> object:
    return str(cell).lower() if isinstance(cell, bool) else cell
