"""Open a TIFF of any size, and decide from its header whether it fits in memory."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from pixelrail.data.codecs import exif, registry
from pixelrail.data.codecs.headers import translate_decoder_errors
from pixelrail.data.images.validation import (
    check_file_size,
    locate_file,
    read_image_file,
    validate_image,
)
from pixelrail.data.rasters.windows import Size
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import ImageTooLargeError, InvalidImageError

# Aperio's slides are TIFF files, and `.btf` and `.tf8` are BigTIFF.
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".svs", ".gtiff")
# ModelPixelScale, ModelTiepoint, ModelTransformation, the GeoKey directory with its two
# parameter tags, and RPCCoefficient.
GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)


class TiffHeader(NamedTuple):
    size: Size  # after orientation
    is_large: bool  # over the limits of an image that is decoded as a whole
    is_georeferenced: bool


@contextlib.contextmanager
def open_tiff(path: str) -> Iterator[Any]:
    """Yield a `TiffFile` whose first page is the full image, or raise `InvalidImageError`."""
    from pixelrail.data.codecs import tiff

    with contextlib.ExitStack() as stack:
        with locate_file(path) as (location, _):
            stream = stack.enter_context(location.open("rb"))
        with translate_decoder_errors("TIFF"):
            file = stack.enter_context(tiff.open_file(stream))
        yield file


def is_tiff_path(path: str) -> bool:
    """Check the suffix, so that no other file is opened twice, and then the magic bytes."""
    if path.lower().endswith(TIFF_SUFFIXES):
        with (
            contextlib.suppress(InvalidImageError),
            locate_file(path) as (location, _),
            location.open("rb") as file,
        ):
            return registry.sniff_format(file.read(registry.MAGIC_LENGTH)) == "TIFF"
    return False


def read_tiff_header(path: object, limits: Limits) -> TiffHeader | None:
    """Return None for anything but the path of a readable TIFF. The validator reports errors."""
    if not (isinstance(path, str) and is_tiff_path(path)):
        return None
    from pixelrail.data.codecs import tiff

    try:
        with open_tiff(path) as file, translate_decoder_errors("TIFF"):
            page, is_large = file.pages.first, False
            try:
                check_file_size(file.filehandle.size, limits)
                tiff.check_decoded_size(page, page.samplesperpixel, limits)
            except ImageTooLargeError:
                is_large = True
            orientation = tiff.read_orientation(page)
            size = exif.get_oriented_size(page.imagelength, page.imagewidth, orientation)
            return TiffHeader(size, is_large, any(code in page.tags for code in GEO_TAGS))
    except InvalidImageError:
        return None


def read_image_size(path: str, limits: Limits) -> Size | None:
    """Return the oriented size of a TIFF or of a valid image, or else None."""
    if header := read_tiff_header(path, limits):
        return header.size
    try:
        image = validate_image(read_image_file(path, limits), limits)
    except InvalidImageError:
        return None
    return image.height, image.width
