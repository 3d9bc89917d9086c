"""Replace the row of each large image by a row per block, which is then an ordinary image."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pixelrail.data.codecs.raster import Raster
from pixelrail.data.images.validation import validate_raster
from pixelrail.data.rasters.blocks import BlockLayout
from pixelrail.data.rasters.windows import Window
from pixelrail.data.targets import TargetFormat
from pixelrail.runtime.concurrency import map_in_threads
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import DataRejectedError, InvalidImageError
from pixelrail.schema.records.dataset import Row
from pixelrail.schema.records.preprocessing import FULL_COLOR_MANAGEMENT, PreprocessingSpec

MIN_VALID_FRACTION = 0.5  # of a block, after its nodata border is trimmed
MIN_BLOCK_SIDE = 32


def split_large_rows(
    rows: Iterable[Row], layout: BlockLayout | None, targets: TargetFormat, config: Config
) -> Iterator[Row]:
    """Yield `rows`, with blocks in place of the images in `layout`."""
    for row in rows:
        if not (layout and row.image in layout.paths and row.annotation and not row.error):
            yield row
            continue
        block_count = 0
        try:
            for block in map_in_threads(_encode_block, _read_blocks(row, layout, targets, config)):
                block_count += 1
                yield block
        except InvalidImageError as error:
            if block_count:  # the image can no longer be skipped as a whole
                raise DataRejectedError(f"{row.name}: {error}") from None
            yield replace(row, error=error)


def _read_blocks(
    row: Row, layout: BlockLayout, targets: TargetFormat, config: Config
) -> Iterator[tuple[Row, Raster]]:
    from pixelrail.data.rasters.sources import open_raster

    spec = PreprocessingSpec(
        tile=layout.block_size, megapixels=config.limits.decoded_megapixels, **FULL_COLOR_MANAGEMENT
    )
    is_divisible = not row.group and row.split not in ("eval", "test")
    is_divided = is_divisible and layout.is_spatial
    grid = layout.grids.get(str(row.image)) if is_divisible else None
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(open_raster(str(row.image), config.limits, spec))
        crop = stack.enter_context(targets.open_cropper(row, source, config))
        has_blocks = False
        shared_groups = layout.list_shared_blocks(source.size, grid) if grid else {}
        for block in source.sort_windows(
            shared_groups or layout.list_blocks(source.size, is_divided)
        ):
            raster, is_valid = source.read_visible(block)
            if not (window := _trim_nodata(block, is_valid)):
                continue
            name = "{}#xywh={},{},{},{}".format(
                row.name, window.left, window.top, *window.size[::-1]
            )
            group = shared_groups.get(block) or (name if is_divided else row.group or row.name)
            samples, has_blocks = raster.samples[window.get_slices(block)], True
            yield (
                replace(row, name=name, annotation=crop(window), group=group, format=source.format),
                replace(raster, samples=samples),
            )
        if not has_blocks:
            raise InvalidImageError("Each block of the image is mostly nodata. Remove the image.")


def _encode_block(block: tuple[Row, Raster]) -> Row:
    row, raster = block
    return replace(row, image=validate_raster(raster).content)


def _trim_nodata(block: Window, is_valid: np.ndarray) -> Window | None:
    """Return the bounds of the valid pixels, or None if they are too few to train on."""
    rows, columns = (np.flatnonzero(is_valid.any(axis)).tolist() for axis in (1, 0))
    if min(len(rows), len(columns)) < min(MIN_BLOCK_SIDE, *block.size):
        return None
    top, left = block[:2]
    window = Window(top + rows[0], left + columns[0], top + rows[-1] + 1, left + columns[-1] + 1)
    return window if is_valid[window.get_slices(block)].mean() >= MIN_VALID_FRACTION else None
