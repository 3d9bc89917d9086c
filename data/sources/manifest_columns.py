"""Select a manifest's image and annotation columns: by name, or else by their values."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pixelrail.data.audit.splits import match_split_name
from pixelrail.data.sources.label_lists import LABELS
from pixelrail.data.sources.layouts.pixel_sample import sample_pixels
from pixelrail.data.sources.manifest_paths import PathResolver, has_image_suffix, take_sample
from pixelrail.data.sources.manifest_table import NotAManifestError, Table
from pixelrail.data.sources.run_length import is_run_length_column
from pixelrail.data.sources.split_columns import (
    BOOLEANS,
    is_split_candidate,
    is_split_column,
    normalize_column_name,
)
from pixelrail.data.targets import TargetFormat
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import DataRejectedError

# Names after `normalize_column_name`. PATH_NAMES is in order of precedence.
PATH_NAMES = ("path", "imagepath", "filepath", "photopath", "filename", "file", "image", "photo")
TEXT_NAME_PATTERN = re.compile(
    r"(image|true|gt)?(labels?|class(es)?|category|categories|targets?|tags?|choices?|y)"
    r"(names?|ids?|index|idx|text|label)?"
)
FILE_NAME_PATTERN = re.compile(r"\w*(mask|seg|label|annot|target|groundtruth|encodedpixels)\w*|gt")
METADATA_NAME_PATTERN = re.compile(r"(image|img)?(width|height|size)|annotator|k?fold|group|")
UNCERTAIN_FLAGS = ("-1", "-1.0")
MAX_INVALID_FLAG_FRACTION = 0.2  # of a column's cells; with more, it is not a 0/1 column


class NoAnnotationsError(DataRejectedError):
    """The table names images, but has only other metadata."""


@dataclass(frozen=True)
class Annotation:
    targets: TargetFormat
    columns: Sequence[int]  # several if one-hot
    encoding: Literal["cell", "one_hot", "run_length"] = "cell"


def find_column(names: Iterable[str], known_names: Sequence[str]) -> int | None:
    keys = list(map(normalize_column_name, names))
    return next((keys.index(name) for name in known_names if name in keys), None)


def is_annotation_name(name: str, targets: TargetFormat) -> bool:
    """Return whether other tools use `name` for this kind of annotation."""
    pattern = FILE_NAME_PATTERN if targets.is_file else TEXT_NAME_PATTERN
    return bool(pattern.fullmatch(normalize_column_name(name)))


class ColumnSelector:
    def __init__(self, table: Table, resolver: PathResolver) -> None:
        self._table, self._resolver = table, resolver
        self._keys = list(map(normalize_column_name, table.names))
        self._columns = range(len(table.names))
        self._count_values = functools.cache(lambda index: Counter(table.get_column(index)))

    def select_columns(self, formats: Sequence[TargetFormat]) -> tuple[int, Annotation]:
        """Return the image column, and the annotation of the first of `formats` that has one."""
        # Unless lists of labels are preferred, `resolve_label_lists` detects them in the rows.
        formats = [
            each
            for each in formats
            if each.manifest_columns and (each is formats[0] or each.annotation_name != LABELS)
        ]
        image = self.find_image_column()
        splits = self.find_split_columns()
        others = [index for index in self._columns if index != image and index not in splits]
        for find_annotation in (self._find_by_name, self._find_by_values):
            for targets in formats:
                if annotation := find_annotation(targets, image, others):
                    return image, annotation
        names = " or ".join(sorted(f"`{each.annotation_name}`" for each in formats))
        raise NoAnnotationsError(
            self._describe(f"None has annotations. Name such a column {names}")
        )

    def find_split_columns(self) -> list[int]:
        """Return the columns named as splits or, without one, those that have only split names."""
        table = self._table

        def has_split_names(index: int) -> bool:
            splits = set(map(match_split_name, filter(None, self._count_values(index))))
            is_reserved = TEXT_NAME_PATTERN.fullmatch(key := self._keys[index]) or key == "group"
            return None not in splits and splits > {"train"} and not is_reserved

        return [
            index
            for index, name in enumerate(table.names)
            if is_split_candidate(name)
            and is_split_column(name, self._count_values(index), table.path)
        ] or list(filter(has_split_names, self._columns))

    def find_image_column(self) -> int:
        if (named := find_column(self._keys, PATH_NAMES)) is not None:
            return named
        candidates = list(self._file_columns)
        if not candidates:
            raise NotAManifestError(
                self._describe(
                    f"None names image files under {self._resolver.root}. Move the images there, "
                    "or name the column of their paths `path`"
                )
            )
        if len(candidates) > 1:
            candidates = [i for i in candidates if not self._has_masks(i)] or candidates
        self._require_one(candidates, "the images", "path")
        return candidates[0]

    def _find_by_name(
        self, targets: TargetFormat, image: int, others: Sequence[int]
    ) -> Annotation | None:
        named = find_column(self._keys, targets.manifest_columns)
        for index in others if targets.is_file else ():
            is_named = index == named or self._keys[index] in ("rle", "encodedpixels")
            if is_run_length_column(self._table.get_column(index), is_named=is_named):
                return Annotation(targets, [index], "run_length")
        # `mask` may be a one-hot class, and `label` may list masks.
        if named is None or (self._is_flag if targets.is_file else self._has_file_names)(named):
            return None
        return Annotation(targets, [named])

    def _find_by_values(
        self, targets: TargetFormat, image: int, others: Sequence[int]
    ) -> Annotation | None:
        one_hot: list[int] = []
        if targets.is_file:
            files = self._file_columns
            candidates = [i for i in others if i in files and self._has_masks(i)]
        else:
            others = [i for i in others if not METADATA_NAME_PATTERN.fullmatch(self._keys[i])]
            others = [i for i in others if not self._has_file_names(i)]
            candidates = [i for i in others if is_annotation_name(self._keys[i], targets)]
            flags = [i for i in others if self._is_flag(i)]
            expects_flags = targets.annotation_name == LABELS and set(candidates) <= set(flags)
            if flags and (expects_flags or (flags[1:] and not candidates)):
                self._reject_invalid_flags(set(others).difference(flags))
                if expects_flags:  # the other columns are slices
                    return Annotation(targets, flags, "one_hot")
            # Of the one-hot classes `x`, `y` and `z`, `y` is not the label column.
            if not candidates or (set(candidates) <= set(flags) and self._is_one_hot(flags)):
                one_hot = flags if len(flags) > 1 else []
                candidates = [i for i in others if i not in one_hot and self._is_categorical(i)]
                candidates = [i for i in candidates if not self._repeats_flags(i, one_hot)]
        if one_hot and not candidates:
            return Annotation(targets, one_hot, "one_hot")
        name = targets.annotation_name
        self._require_one(sorted([*candidates, *one_hot]), f"the {name.removesuffix('s')}s", name)
        return Annotation(targets, candidates) if candidates else None

    @functools.cached_property
    def _file_columns(self) -> dict[int, list[str]]:
        """A sample of the files of each column that names images, without repeated columns."""
        columns: dict[int, list[str]] = {}
        for index in self._columns:
            cells = take_sample(self._table.get_column(index))
            files = self._resolver.find_files(cells)
            if len(files) > len(set(cells)) / 2:
                columns[index] = [path for path in files.values() if isinstance(path, str)]
        # Class numbers and row numbers also match files such as `1.jpg`.
        max_count = max((len(self._count_values(index)) for index in columns), default=0)
        selected = [index for index in columns if self._has_file_names(index)] or [
            index for index in columns if len(self._count_values(index)) > max_count / 2
        ]
        distinct = {tuple(columns[index]): index for index in reversed(selected)}
        return {index: columns[index] for index in sorted(distinct.values())}

    def _has_file_names(self, index: int) -> bool:
        cells = take_sample([cell.partition("?")[0] for cell in self._count_values(index) if cell])
        return sum(map(has_image_suffix, cells)) > len(cells) / 2

    def _has_masks(self, index: int) -> bool:
        paths = take_sample(self._file_columns[index], 4)
        if FILE_NAME_PATTERN.fullmatch(self._keys[index]):
            return True
        samples = filter(None, (sample_pixels(path, Limits()) for path in paths))
        return sum(sample.has_few_values for sample in samples) > len(paths) / 2

    def _is_flag(self, index: int) -> bool:
        if self._count_values(index).keys() == {"1", "-1"}:
            return True
        values = {BOOLEANS.get(cell.lower() or "0") for cell in self._count_values(index)}
        return None not in values and False in values and any(self._count_values(index))

    def _reject_invalid_flags(self, columns: Iterable[int]) -> None:
        """A label's column with a few other values must not silently become a slice."""
        for index in sorted(columns):
            cells = {line: row[index] for line, row in self._table.records if row[index]}
            invalid = [line for line, cell in cells.items() if cell.lower() not in BOOLEANS]
            other_count = sum(cells[line] not in UNCERTAIN_FLAGS for line in invalid)
            if invalid and other_count <= MAX_INVALID_FLAG_FRACTION * len(cells):
                raise DataRejectedError(
                    f"{self._table.path}, line {invalid[0]}: `{self._table.names[index]}` is "
                    f"`{cells[invalid[0]]}`. Write 0 or 1, or remove the row or the column."
                )

    def _is_one_hot(self, columns: Sequence[int]) -> bool:
        rows = ([cells[index].lower() for index in columns] for _, cells in self._table.records)
        return all(sum(BOOLEANS.get(cell, False) for cell in row) == 1 for row in rows)

    def _repeats_flags(self, index: int, flags: Sequence[int]) -> bool:
        """Return whether each cell of a column only lists the `flags` that its row sets."""

        def list_words(text: str) -> list[str]:
            return sorted(re.findall(r"[^\W_]+", text.casefold()))

        names = self._table.names
        return all(
            list_words(cells[index])
            == list_words(" ".join(names[i] for i in flags if BOOLEANS.get(cells[i].lower())))
            for _, cells in self._table.records
        )

    def _is_categorical(self, index: int) -> bool:
        values = self._count_values(index).keys() - {""}
        is_continuous = any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", value) for value in values)
        return 2 <= len(values) <= max(2, len(self._table.records) / 2) and not is_continuous

    def _require_one(self, candidates: Sequence[int], content: str, name: str) -> None:
        if len(candidates) > 1:
            listing = format_name_list([self._table.names[index] for index in candidates])
            advice = f"Name one of them `{name}` in a header line, or remove the others"
            raise DataRejectedError(self._describe(f"{listing} may each be {content}. {advice}"))

    def _describe(self, problem: str) -> str:
        listing = format_name_list(self._table.names, 30)
        return f"{self._table.path} has the columns {listing}. {problem}."
