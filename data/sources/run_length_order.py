"""Decide from a sample of images whether run-length masks count down columns or along rows."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from pixelrail.data.sources.layouts.pixel_sample import FORMATS
from pixelrail.data.sources.listing import open_file
from pixelrail.data.sources.manifest_paths import take_sample
from pixelrail.data.sources.run_length import (
    RUN_LENGTH_MAGIC,
    expand_runs,
    has_runs,
    mark_row_major,
)
from pixelrail.data.sources.source import ListedSource, Source
from pixelrail.schema.config.sections import Config, Limits, RunLengthOrder
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.records.dataset import Row

if TYPE_CHECKING:
    import numpy as np
    from PIL import Image

SAMPLE_SIZE = 48
DECISIVE_VOTE_COUNT = 6  # end the sampling if no vote opposes them
MIN_RUN_COUNT = 4  # a mask of fewer runs is coherent in both orders
MIN_SIDE_DIFFERENCE = 3  # pixels; with less, the wrong order only slants a mask
MIN_OUTLINE_RATIO = 1.5
MIN_CONTRAST_RATIO = 1.1
MIN_Z_SCORE = 2.2  # of the sign test
THUMBNAIL_SIZE = 256


class _Vote(NamedTuple):
    order: RunLengthOrder
    # The other order shears the mask into stripes. Edges alone are weaker evidence, because
    # a transposed mask may lie on other structures.
    is_by_shape: bool


def resolve_run_order(path: str, source: Source, config: Config) -> Source:
    """Mark the run-length masks of `source` as row-major, if they are."""
    if not isinstance(source, ListedSource):
        return source
    if not (rows := [row for row in source.listed_rows if has_runs(row.annotation)]):
        return source
    if (config.data.run_length_order or _infer_order(path, rows, config.limits)) == "columns":
        return source
    marked = [
        replace(row, annotation=mark_row_major(row.annotation)) if has_runs(row.annotation) else row
        for row in source.listed_rows
    ]
    return replace(source, listed_rows=marked)


def _infer_order(path: str, rows: Sequence[Row], limits: Limits) -> RunLengthOrder:
    votes = Counter[_Vote]()
    for row in take_sample(rows, SAMPLE_SIZE):
        votes.update(filter(None, [_compare_orders(row, limits)]))
        if list(votes.values()) == [DECISIVE_VOTE_COUNT]:
            break
    has_shapes = any(vote.is_by_shape for vote in votes)
    row_count, column_count = votes[_Vote("rows", has_shapes)], votes[_Vote("columns", has_shapes)]
    total = row_count + column_count
    if has_shapes and min(row_count, column_count) < total / 4:
        return "rows" if row_count > column_count else "columns"
    if not has_shapes and row_count - column_count <= MIN_Z_SCORE * math.sqrt(total):
        return "columns"  # as Kaggle specifies
    raise DataRejectedError(
        f"{path}: of the sampled run-length masks, {row_count} fit their images if the runs are "
        f"counted along rows, and {column_count} if down columns, as Kaggle specifies. Set "
        "`data.run_length_order: rows` or `columns`."
    )


def _compare_orders(row: Row, limits: Limits) -> _Vote | None:
    """Return None if both orders fit, or if the image or the runs are invalid."""
    import numpy as np
    from PIL import ExifTags, Image, ImageOps

    assert has_runs(row.annotation)
    try:
        with warnings.catch_warnings(action="ignore"), open_file(str(row.image)) as file:
            image: Image.Image = Image.open(file, formats=FORMATS)
            if math.prod(image.size) > limits.decoded_megapixels * 1e6:
                return None
            is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            height, width = image.size if is_transposed else image.size[::-1]
            mask = expand_runs(row.annotation.removeprefix(RUN_LENGTH_MAGIC), height, width) > 0
            is_oblong = abs(width - height) >= MIN_SIDE_DIFFERENCE
            if is_oblong and np.count_nonzero(np.diff(mask)) >= 2 * MIN_RUN_COUNT:
                # Neighbors across the runs are one column apart in one order, one row in the other.
                outlines = [int(np.count_nonzero(mask[n:] != mask[:-n])) for n in (width, height)]
                if order := _select_order(outlines[1], outlines[0], MIN_OUTLINE_RATIO):
                    return _Vote(order, is_by_shape=True)
            image.draft(None, (THUMBNAIL_SIZE, THUMBNAIL_SIZE))
            image = image.convert("F" if image.mode[0] in "IF" else "RGB")
            image = ImageOps.exif_transpose(image)
    except Exception:  # a decoder may raise anything; the audit reports the file
        return None
    return _compare_edges(image, mask.reshape(height, width), mask.reshape(width, height).T)


def _compare_edges(image: "Image.Image", *masks: "np.ndarray") -> _Vote | None:
    """`masks` are the row-major and the column-major reading."""
    import numpy as np
    from PIL import Image

    from pixelrail.data.masks.boundaries import compute_boundary_contrast, compute_gradient

    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    gradient = compute_gradient(np.asarray(image))
    row_score, column_score = (
        compute_boundary_contrast(np.asarray(Image.fromarray(mask).resize(image.size)), gradient)
        for mask in masks
    )
    order = _select_order(row_score, column_score, MIN_CONTRAST_RATIO)
    return _Vote(order, is_by_shape=False) if order else None


def _select_order(row_score: float, column_score: float, ratio: float) -> RunLengthOrder | None:
    if row_score > ratio * column_score:
        return "rows"
    return "columns" if column_score > ratio * row_score else None
