"""Convert between rows and `tf.train.Example` features, in users' and ExampleGen's records."""

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from pixelrail.data.sources.feature_names import find_aliases, is_image_file
from pixelrail.data.sources.label_lists import LABELS, encode_labels
from pixelrail.data.sources.manifest_paths import resolve_path
from pixelrail.data.sources.split_columns import is_split_candidate, is_split_column, resolve_split
from pixelrail.data.sources.tfrecord import Features, FeatureValue, encode_record, read_examples
from pixelrail.data.targets import TargetFormat
from pixelrail.schema import errors
from pixelrail.schema.errors import DataRejectedError, InvalidImageError, MissingFileError
from pixelrail.schema.feature_keys import SLICE_PREFIX
from pixelrail.schema.records.dataset import Row

IMAGE_KEYS = ("image", "image/encoded")
PATH_KEYS = ("path",)
FILENAME_KEYS = ("image/filename", "filename", "file_name")
RESERVED_KEYS = frozenset((*IMAGE_KEYS, *PATH_KEYS, *FILENAME_KEYS, "group"))
MAX_SLICE_LENGTH = 100
# Reversed, so that a subclass that inherits its `kind` does not replace the class that defines it.
ERRORS_BY_KIND: dict[str, type[InvalidImageError]] = {
    error.kind: error
    for error in reversed(vars(errors).values())
    if isinstance(error, type) and issubclass(error, InvalidImageError)
}


class RecordFormat(NamedTuple):
    targets: TargetFormat
    annotation_keys: Sequence[str]  # of every task, so none of them becomes a slice
    aliases: Mapping[str, str]  # the standard name of a feature that has another


def select_record_format(
    features: Features, location: str, formats: Sequence[TargetFormat]
) -> RecordFormat:
    """Select the first of `formats` whose annotation is among a user's record's `features`."""
    formats = [each for each in formats if each.feature_keys]
    keys = sorted(key for targets in formats for key in targets.feature_keys)
    has_image = not features.keys().isdisjoint(IMAGE_KEYS + PATH_KEYS)
    for targets in formats:
        if has_image and not features.keys().isdisjoint(targets.feature_keys):
            return RecordFormat(targets, keys, {})
    for targets in formats:
        if aliases := find_aliases(features, IMAGE_KEYS + PATH_KEYS, targets):
            return RecordFormat(targets, keys, aliases)
    raise DataRejectedError(
        f"{location} has the features {', '.join(sorted(features)) or 'none'}. It needs `image`, "
        f"`image/encoded` or `path`, with one of: {', '.join(keys)}."
    )


def read_user_rows(
    path: str, name: str, record_format: RecordFormat, *, directory: str, split: str | None = None
) -> Iterator[Row]:
    """Read a user's TFRecord file. Paths are relative to `directory`; `split` is the default."""
    targets, reserved_keys, aliases = record_format
    # Reading the file twice is needed only for a feature that may be either a split or a slice.
    find_split_features = functools.cache(lambda: _find_split_features(path))
    for record_number, record in enumerate(read_examples(path), 1):
        features = {aliases.get(key, key): values for key, values in record.items()}
        location = f"{name}#{record_number}"
        split_cells = {
            key: _get_text(features, (key,)) or ""
            for key in features
            if key == "split" or (is_split_candidate(key) and key in find_split_features())
        }
        content, annotation_keys = _get_first_value(features, IMAGE_KEYS), targets.feature_keys
        image: str | bytes = (
            _encode_pixels(content, features) if isinstance(content, bytes) else b""
        )
        file_name = _get_text(features, FILENAME_KEYS)
        error: InvalidImageError | None = None
        if content is None and (file_name := _get_text(features, PATH_KEYS)):
            image = resolve_path(file_name, directory)
        elif not isinstance(content, bytes):
            error = MissingFileError("The record has no image. `image` must be a file's bytes.")
        annotation: str | bytes | None = None
        if targets.annotation_name == LABELS:
            lists = (features[key] for key in annotation_keys if features.get(key))
            labels = list(map(_to_text, next(lists, ())))
            annotation = encode_labels(filter(None, labels))
            if len(set(labels)) < len(labels):
                error = InvalidImageError(
                    "The record repeats a label. List each label once, by name or index, and not "
                    "as a 0/1 vector."
                )
        elif any(len(features.get(key, ())) > 1 for key in annotation_keys):
            error = InvalidImageError(
                f"The record has several {targets.annotation_name}s. Give each image one, or for "
                "labels set `task: multilabel`."
            )
        elif not targets.is_file:
            annotation = _get_text(features, annotation_keys)
        elif (file := _get_first_value(features, annotation_keys)) and isinstance(file, bytes):
            annotation = (
                file if isinstance(image, bytes) else resolve_path(_to_text(file), directory)
            )
        yield Row(
            f"{location} ({file_name})" if file_name else location,
            image,
            annotation=annotation,
            split=resolve_split(split_cells, location, split),
            group=_get_text(features, ("group",)),
            slices=dict(_extract_slices(features, (*split_cells, *reserved_keys))),
            error=error,
        )


def serialize_row(row: Row) -> bytes:
    """Encode a row as one record of ExampleGen's output."""
    image_key = "path" if isinstance(row.image, str) else "image"
    annotation_key = "annotation" if isinstance(row.annotation, str) else "annotation_file"
    return encode_record(
        {
            "name": row.name,
            image_key: row.image,
            annotation_key: row.annotation,
            "split": row.split,
            "group": row.group,
            "line": row.line,
            "format": row.format,
            "fault": f"{row.error.kind} {row.error}" if row.error else None,
            **{SLICE_PREFIX + name: value for name, value in row.slices.items()},
        }
    )


def read_stored_rows(path: str) -> Iterator[Row]:
    """Read the rows that `serialize_row` wrote."""
    for features in read_examples(path):
        files = {
            key: value for key in ("image", "annotation_file") for value in features.get(key, ())
        }
        text = {
            key: value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
            for key, (value,) in features.items()
            if key not in files
        }
        kind, _, message = text.get("fault", "").partition(" ")
        yield Row(
            text["name"],
            text["path"] if "path" in text else cast(bytes, files["image"]),
            annotation=text.get("annotation") or cast(bytes | None, files.get("annotation_file")),
            split=text.get("split"),
            group=text.get("group"),
            slices={
                key.removeprefix(SLICE_PREFIX): value
                for key, value in text.items()
                if key.startswith(SLICE_PREFIX)
            },
            line=int(text["line"]) if "line" in text else None,
            error=ERRORS_BY_KIND[kind](message) if kind else None,
            format=text.get("format"),
        )


def _encode_pixels(content: bytes, features: Features) -> bytes:
    """Return uint8 [height, width, channels] pixels as a PNG, and an image file unchanged."""
    height, width = (_get_first_value(features, (k, f"image/{k}")) for k in ("height", "width"))
    if not (isinstance(height, int) and isinstance(width, int) and min(height, width) > 0):
        return content
    mode = {height * width: "L", 3 * height * width: "RGB"}.get(len(content))
    if not mode or is_image_file(content):
        return content
    from PIL import Image

    from pixelrail.data.codecs.conversion import encode_png

    return encode_png(Image.frombytes(mode, (width, height), content))


def _get_first_value(features: Features, keys: Sequence[str]) -> FeatureValue | None:
    return next((features[key][0] for key in keys if features.get(key)), None)


def _get_text(features: Features, keys: Sequence[str]) -> str | None:
    value = _get_first_value(features, keys)
    return None if value is None else _to_text(value) or None


def _to_text(value: FeatureValue) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return str(int(value) if float(value).is_integer() else value)


def _find_split_features(path: str) -> set[str]:
    value_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for features in read_examples(path):
        for key in filter(is_split_candidate, features):
            value_counts[key][_get_text(features, (key,)) or ""] += 1
    return {
        key
        for key, counts in value_counts.items()
        if is_split_column(key, counts, path, is_shard=True)
    }


def _extract_slices(features: Features, used_keys: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield short strings and integers. Other values and nested keys may be camera metadata."""
    for key, values in features.items():
        name = key.removeprefix(SLICE_PREFIX).lower()
        if key in RESERVED_KEYS or key in used_keys or "/" in name or len(values) != 1:
            continue
        if isinstance(value := values[0], int):
            yield name, str(value)
        elif isinstance(value, bytes) and len(value) <= MAX_SLICE_LENGTH:
            with contextlib.suppress(UnicodeDecodeError):
                if (text := value.decode().strip()).isprintable():
                    yield name, text
