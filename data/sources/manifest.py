"""Read rows from a manifest: a table with a column of images and their annotations."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pixelrail.data.sources.label_lists import LABELS, encode_labels
from pixelrail.data.sources.manifest_columns import (
    PATH_NAMES,
    Annotation,
    ColumnSelector,
    find_column,
)
from pixelrail.data.sources.manifest_paths import PathResolver, has_image_suffix, resolve_path
from pixelrail.data.sources.manifest_table import Table, read_table
from pixelrail.data.sources.run_length import pack_runs
from pixelrail.data.sources.split_columns import BOOLEANS, resolve_split
from pixelrail.data.targets import TargetFormat
from pixelrail.schema.errors import DataRejectedError, InvalidImageError, MissingFileError
from pixelrail.schema.records.dataset import Row

RUN_LENGTH_CLASS_NAMES = ("classid", "categoryid", "class", "label", "category", "classname")
NO_PATH_MESSAGE = "The row has no path. Fill it in, or delete the row."
MAX_CLASS_ID = 254  # 255 means `ignore` in a mask

type _Cell = str | bytes | InvalidImageError


def read_manifest(
    path: str, formats: Sequence[TargetFormat], root: str | None = None
) -> tuple[TargetFormat, list[Row]]:
    """Return the first of `formats` that has a column in the manifest, and the rows.

    Args:
        path: The manifest.
        formats: In order of preference.
        root: Is searched for the files whose paths do not exist. By default, `path`'s directory.

    Raises:
        NotAManifestError: No column names images.
        DataRejectedError: The file is malformed, or its annotations are absent or ambiguous.
    """
    resolver = PathResolver(path, root)
    table = _read_table(path, formats, resolver)
    selector = ColumnSelector(table, resolver)
    image_column, annotation = selector.select_columns(formats)
    is_list_column = annotation.targets.annotation_name == LABELS and annotation.encoding == "cell"
    if is_list_column and annotation.columns[0] == len(table.names) - 1:
        table = _join_trailing_cells(table, annotation.columns[0])
    rows = _read_rows(table, resolver, image_column, annotation, selector.find_split_columns())
    return annotation.targets, list(rows)


def read_image_column(
    path: str, formats: Sequence[TargetFormat]
) -> list[tuple[str, str | InvalidImageError]]:
    """Return each row's image cell as written, and its file. Annotations are optional."""
    resolver = PathResolver(path)
    table = _read_table(path, formats, resolver, allow_one_column=True)
    column = ColumnSelector(table, resolver).find_image_column()
    table.require_single_lines([column])
    cells = zip(table.get_column(column), _resolve_column(table, column, resolver), strict=True)
    return [(name, file or MissingFileError(NO_PATH_MESSAGE)) for name, file in cells]


def _read_table(
    path: str,
    formats: Sequence[TargetFormat],
    resolver: PathResolver,
    allow_one_column: bool = False,
) -> Table:
    target_names = [name for targets in formats for name in targets.manifest_columns]

    def is_header(cells: Sequence[str]) -> bool:
        return all(find_column(cells, names) is not None for names in (PATH_NAMES, target_names))

    def is_record(cells: Sequence[str]) -> bool:
        # Looking for a file named `path` would list the whole directory.
        is_column_name = find_column(cells[:1], PATH_NAMES) is not None
        return any(map(has_image_suffix, cells)) or (
            not is_column_name and bool(resolver.find_files(cells[:1]))
        )

    return read_table(path, is_header, is_record, allow_one_column)


def _read_rows(
    table: Table,
    resolver: PathResolver,
    image_column: int,
    annotation: Annotation,
    split_columns: Sequence[int],
) -> Iterator[Row]:
    group = find_column(table.names, ("group",))
    reserved = [image_column, *annotation.columns, *split_columns]
    reserved += [] if group is None else [group]
    table.require_single_lines(reserved)
    images = _resolve_column(table, image_column, resolver)
    targets: Sequence[_Cell | None] = table.get_column(annotation.columns[0])
    if annotation.encoding == "one_hot":
        targets = _decode_flags(table, annotation)
    elif annotation.encoding == "run_length":
        class_column = find_column(table.names, RUN_LENGTH_CLASS_NAMES)
        targets = _collect_runs(table, image_column, annotation.columns[0], class_column)
        reserved += [] if class_column is None else [class_column]
    elif annotation.targets.is_file:
        targets = _resolve_column(table, annotation.columns[0], resolver)
    slices = {i: name.lower() for i, name in enumerate(table.names) if name and i not in reserved}
    for (line, cells), image, target in zip(table.records, images, targets, strict=True):
        name = cells[image_column].replace("\\", "/")
        error = _find_error(table, cells, name, cells[annotation.columns[0]])
        if error or isinstance(image, InvalidImageError) or isinstance(target, InvalidImageError):
            error = next(e for e in (error, image, target) if isinstance(e, InvalidImageError))
            yield Row(name or posixpath.basename(table.path), "", line=line, error=error)
        elif target is not None:
            split_cells = {table.names[index]: cells[index] for index in split_columns}
            yield Row(
                name,
                image,
                annotation=target or None,
                split=resolve_split(split_cells, f"{table.path}, line {line}"),
                group=None if group is None else cells[group] or None,
                slices={key: cells[index] for index, key in slices.items()},
                line=line,
            )


def _find_error(
    table: Table, cells: Sequence[str], name: str, target: str
) -> InvalidImageError | None:
    if not name:
        return MissingFileError(NO_PATH_MESSAGE)
    if any(cells[len(table.names) :]):
        return InvalidImageError(
            f"The row has more cells than the table has columns. Quote cells that have "
            f"`{table.delimiter}`. If the extra cells are more labels, set `task: multilabel`."
        )
    if re.search(r"[\0-\x1f]", name + target):
        return InvalidImageError("The row contains a control character. Remove it.")
    return None


def _resolve_column(
    table: Table, column: int, resolver: PathResolver
) -> list[str | InvalidImageError]:
    """A cell without a match keeps its path, which is a remote file or is reported as missing."""
    cells, directory = table.get_column(column), posixpath.dirname(table.path)
    files = resolver.find_files(cells)
    return [cell and (files.get(cell) or resolve_path(cell, directory)) for cell in cells]


def _decode_flags(table: Table, annotation: Annotation) -> list[str]:
    """Return the name of the column that each row sets or, if any row sets several, lists."""
    rows = [
        [table.names[index] for index in annotation.columns if BOOLEANS.get(cells[index].lower())]
        for _, cells in table.records
    ]
    has_lists = annotation.targets.annotation_name == LABELS or any(row[1:] for row in rows)
    return [encode_labels(row) if has_lists and row else "".join(row) for row in rows]


def _join_trailing_cells(table: Table, column: int) -> Table:
    """Return `table` with the cells beyond its last column, which is an unquoted list, joined."""
    records = [
        (line, [*cells[:column], encode_labels(filter(None, cells[column:]))])
        if any(cells[column + 1 :])
        else (line, cells)
        for line, cells in table.records
    ]
    return replace(table, records=records)


def _collect_runs(
    table: Table, image_column: int, run_column: int, class_column: int | None
) -> list[_Cell | None]:
    """Return one mask for each image's first row, and None for its other rows."""
    layers = defaultdict(list)
    for line, cells in table.records:
        value = "1" if class_column is None or not cells[run_column] else cells[class_column]
        if not (re.fullmatch(r"[0-9]{1,3}", value) and 1 <= int(value) <= MAX_CLASS_ID):
            raise DataRejectedError(
                f"{table.path}, line {line}: the class of a run-length mask is `{value}`. "
                f"Number the classes from 1 to {MAX_CLASS_ID}, and name them in data.classes."
            )
        layers[cells[image_column]].append((int(value), cells[run_column]))
    names = table.get_column(image_column)
    return [pack_runs(layers.pop(name)) if name in layers else None for name in names]
