"""The annotation of a row that has one mask file per class, or no mask because it is empty."""

import json
from collections.abc import Mapping

_PREFIX = "\0"  # which no path contains


def format_mask_layers(paths: Mapping[str, str | None]) -> str:
    """Encode the mask path of each of the dataset's classes. None: the image lacks that class."""
    return _PREFIX + json.dumps(paths)


def parse_mask_layers(annotation: str | bytes) -> dict[str, str | None] | None:
    """Return None if `annotation` is a single file."""
    if isinstance(annotation, str) and annotation.startswith(_PREFIX):
        return dict(json.loads(annotation.removeprefix(_PREFIX)))
    return None


EMPTY_MASK = format_mask_layers({})
