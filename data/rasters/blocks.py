"""Choose which images of a dataset are split into blocks, and the blocks' size and margin."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import ImageMetadata, RowLocation
from pixelrail.data.rasters.files import TiffHeader, read_image_size, read_tiff_header
from pixelrail.data.rasters.shared_grid import SharedGrid, find_shared_grids
from pixelrail.data.rasters.windows import Size, Window
from pixelrail.data.sources.source import ListedSource, Source
from pixelrail.data.targets import TargetFormat
from pixelrail.runtime.concurrency import map_adaptively
from pixelrail.runtime.formatting import format_count
from pixelrail.schema.config.sections import Config, Limits
from pixelrail.schema.records.preprocessing import PreprocessingSpec

BLOCK_PATTERN = re.compile(r"(.*)#xywh=\d+,\d+,\d+,\d+", re.DOTALL)  # a media fragment
CELL_SEPARATOR = "#cell="  # in the group of a block on a shared grid
MIN_IMAGE_COUNT = 10  # fewer images cannot fill the splits, so each is divided among them
MIN_BLOCK_SIZE, MAX_BLOCK_SIZE = 112, 2048
PREFERRED_BLOCK_COUNT = 100  # blocks grow beyond a tile only while there are this many
MIN_BLOCK_COUNT = 20  # blocks shrink below a tile until there are this many
MARGIN_DIVISOR = 8
BLOCK_ADVICE = (
    "There are few images. If they are large and show many small objects or regions, set "
    "`preprocess.tile: 256` to split them into blocks."
)


@dataclass(frozen=True)
class BlockLayout:
    paths: frozenset[str]  # of the images to split
    block_size: int
    margin: int  # the unused pixels between two blocks that may get different splits
    is_spatial: bool  # False: the blocks of an image share its split
    grids: Mapping[str, SharedGrid] = field(default_factory=dict)  # of overlapping images, by path

    def list_blocks(self, size: Size, has_margin: bool) -> list[Window]:
        """A remainder of under half a block is dropped or, without a margin, extends the last."""
        spans = []
        for side in size:
            pitch = self.block_size + self.margin * has_margin
            starts = range(0, max(side - self.block_size // 2 + 1, 1), pitch)
            ends = [min(start + self.block_size, side) for start in starts]
            spans.append(list(zip(starts, ends if has_margin else [*ends[:-1], side], strict=True)))
        return [Window(y[0], x[0], y[1], x[1]) for y, x in itertools.product(*spans)]

    def list_shared_blocks(self, size: Size, grid: SharedGrid) -> dict[Window, str]:
        """Return each block's group, which the blocks of other images in the same cell share."""
        pitch = self.block_size + self.margin
        rows = grid.rows.list_spans(size[0], self.block_size, pitch)
        columns = grid.columns.list_spans(size[1], self.block_size, pitch)
        return {
            Window(top, left, bottom, right): f"EPSG:{grid.epsg_code}{CELL_SEPARATOR}{column},{row}"
            for (row, top, bottom), (column, left, right) in itertools.product(rows, columns)
        }


def plan_blocks(source: Source, config: Config) -> BlockLayout | None:
    """Return None if every image is used as a whole."""
    if not (source.targets.supports_blocks and (headers := _read_headers(source, config.limits))):
        return None
    settings, block_size = config.preprocess, config.data.block_size
    sizes = {path: each.size for path, each in headers.items() if each and each.is_large}
    is_spatial = len(headers) < MIN_IMAGE_COUNT or block_size != "auto"
    # Without `preprocess.tile`, full resolution is the default only for orthophotos and slides.
    is_geographic = any(each and each.is_georeferenced for each in headers.values())
    suits_tiles = 2 * len(sizes) >= len(headers) or (is_spatial and is_geographic)
    if not (settings.tile or block_size != "auto" or (suits_tiles and not settings.resize)):
        return None
    if is_spatial:
        found = map_adaptively(lambda path: read_image_size(path, config.limits), headers)
        sizes = {path: size for path, size in zip(headers, found, strict=True) if size}
    spec = source.targets.resolve_preprocessing(config)
    if not spec.tile:
        spec = source.targets.resolve_preprocessing(set_tile(config, spec.resize))
    candidates = _list_block_sizes(spec, config.limits) if block_size == "auto" else [block_size]
    for size in candidates:
        margin = max(size // MARGIN_DIVISOR, min(size, spec.input_size) // 4)
        paths = frozenset(path for path in sizes if max(sizes[path]) > size)
        layout = BlockLayout(paths, size, margin, is_spatial)
        count = sum(_count_blocks(each, layout) for each in sizes.values())
        expected_count = PREFERRED_BLOCK_COUNT if size > spec.input_size else MIN_BLOCK_COUNT
        if paths and (count >= expected_count or not is_spatial or block_size != "auto"):
            return replace(layout, grids=find_shared_grids({path: sizes[path] for path in paths}))
    return None


def plan_evaluation_blocks(
    source: Source, spec: PreprocessingSpec, limits: Limits
) -> BlockLayout | None:
    """Split only the images that a tiled model cannot decode as a whole, and omit no pixel."""
    headers = _read_headers(source, limits) if spec.tile and source.targets.supports_blocks else {}
    paths = frozenset(path for path, header in headers.items() if header and header.is_large)
    if not paths:
        return None
    return BlockLayout(paths, max(_list_block_sizes(spec, limits)), 0, is_spatial=False)


def set_tile(config: Config, tile: int | None) -> Config:
    """Return `config` with `tile` as its `preprocess.tile`, unless it has one."""
    if config.preprocess.tile or not tile:
        return config
    overlap = config.preprocess.overlap and min(config.preprocess.overlap, tile // 2)
    settings = config.preprocess.model_copy(update={"tile": tile, "overlap": overlap})
    return config.model_copy(update={"preprocess": settings})


def report_blocks(
    images: Collection[ImageMetadata],
    targets: TargetFormat,
    config: Config,
    findings: FindingCollector,
) -> int | None:
    """Name the images that were split, and return the tile size if `config` lacks one."""
    blocks = [(match[1], each) for each in images if (match := BLOCK_PATTERN.fullmatch(each.name))]
    if not targets.supports_blocks:
        return None
    if not blocks:
        is_divisible = any(min(each.height, each.width) >= 4 * MIN_BLOCK_SIZE for each in images)
        if is_divisible and len(images) < MIN_IMAGE_COUNT and not config.preprocess.tile:
            findings.add_finding("blocks", BLOCK_ADVICE)
        return None
    size = max(max(image.height, image.width) for _, image in blocks)
    names = sorted({name for name, _ in blocks})
    tile = (
        None if config.preprocess.tile else min(targets.resolve_preprocessing(config).resize, size)
    )
    is_spatial = any(
        image.group == image.name or CELL_SEPARATOR in (image.group or "") for _, image in blocks
    )
    message = (
        f"{format_count(len(blocks), 'block')} of up to {size} pixels, from "
        f"{format_count(len(names), 'image')}, are used as images. "
        + ("A margin separates them." if is_spatial else "An image's blocks share a split.")
        + (f" The model uses `preprocess.tile: {tile}`." if tile else "")
        + (f" Set `data.block_size: {size}` to keep them as images are added." * is_spatial)
        * (config.data.block_size == "auto")
    )
    findings.add_finding("blocks", message, *(RowLocation(name, None) for name in names))
    return tile


def count_source_images(images: Collection[ImageMetadata]) -> int:
    """Count the blocks of one image as one."""
    matches = [BLOCK_PATTERN.fullmatch(image.name) for image in images]
    return matches.count(None) + len({match[1] for match in matches if match})


def _read_headers(source: Source, limits: Limits) -> Mapping[str, TiffHeader | None]:
    """Return each annotated image's, by path."""
    rows = source.listed_rows if isinstance(source, ListedSource) else ()
    paths = [row.image for row in rows if row.annotation and not row.error]
    files = [path for path in paths if isinstance(path, str)]
    headers = map_adaptively(lambda path: read_tiff_header(path, limits), files)
    return dict(zip(files, headers, strict=True))


def _list_block_sizes(spec: PreprocessingSpec, limits: Limits) -> Sequence[int]:
    """Return, in descending order, the sizes of whole numbers of tiles, then parts of a tile."""
    tile = spec.input_size
    multiples = range(tile, max(MAX_BLOCK_SIZE, tile) + 1, tile - spec.overlap)
    parts = (tile >> shift for shift in range(1, tile.bit_length()))
    min_size = min(tile, MIN_BLOCK_SIZE)
    sizes = sorted({*multiples, *(max(size, min_size) for size in parts)}, reverse=True)
    # Without a margin, the last block of a row or column is up to 1.5 times as long.
    max_size = math.sqrt(min(limits.megapixels, limits.decoded_megapixels) * 1e6) / 1.5
    return [size for size in sizes if size <= max_size] or sizes[-1:]


def _count_blocks(size: Size, layout: BlockLayout) -> int:
    """Count without listing, because a header may declare any size."""
    pitch, min_size = layout.block_size + layout.margin, layout.block_size // 2
    return math.prod(max(side - min_size, 0) // pitch + 1 for side in size)
