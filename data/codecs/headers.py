"""The result type, size limits and errors shared by the JPEG, PNG and WebP parsers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from PIL import Image

from pixelrail.data.codecs.hints import RenderingHints
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import ImageTooLargeError, InvalidImageError

MAX_SIDE = 65_500  # libjpeg's limit. Decoders allocate memory per row, even for narrow images.
MAX_CHUNK_COUNT = 100_000  # segments or chunks; parsing millions of empty ones would take seconds


@dataclass(frozen=True)
class StrippedFile:
    """A file with no metadata except orientation. The size is as stored, before orientation."""

    content: bytes
    height: int
    width: int
    orientation: int
    hints: RenderingHints  # of the original; `content` has none
    is_cmyk: bool = False


def check_pixel_count(height: int, width: int, limits: Limits, is_scalable: bool = False) -> None:
    """`is_scalable` means that the file decodes at a reduced scale, in less memory."""
    if height <= 0 or width <= 0:
        raise make_corrupt_error(f"its header declares a size of {width}x{height}")
    if height * width > limits.megapixels * 1e6:
        raise ImageTooLargeError(
            f"{width}x{height} is over the limit of {limits.megapixels:g} megapixels. "
            "Downscale the image, or raise limits.megapixels."
        )
    if not is_scalable and height * width > limits.decoded_megapixels * 1e6:
        raise ImageTooLargeError(
            f"{width}x{height} is over the limit of {limits.decoded_megapixels:g} megapixels for "
            "a file other than a baseline JPEG. Downscale the image, or raise "
            "limits.decoded_megapixels."
        )
    if max(height, width) > MAX_SIDE:
        raise ImageTooLargeError(f"{width}x{height} has a side over {MAX_SIDE:,} pixels. Split it.")
    # Pillow's process-wide limit must not override a higher limits.megapixels.
    if Image.MAX_IMAGE_PIXELS and height * width > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = height * width


@contextlib.contextmanager
def translate_decoder_errors(format_name: str) -> Iterator[None]:
    """Raise a decoding library's errors as `InvalidImageError`."""
    try:
        yield
    except (InvalidImageError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        message = f"The {format_name} image has too many pixels. Downscale it."
        raise ImageTooLargeError(message) from error
    except Exception as error:  # the type varies by codec, from KeyError to RuntimeError
        cause = " ".join(str(error).split()).rstrip(".")
        raise InvalidImageError(
            f"The {format_name} file is corrupt or an unsupported variant ({cause}). "
            "Export it again as JPEG or PNG."
        ) from error


def make_corrupt_error(cause: str) -> InvalidImageError:
    return InvalidImageError(f"The file is corrupt: {cause}. Copy or export it again.")


def make_truncated_error() -> InvalidImageError:
    return InvalidImageError("The file is truncated. Copy or download it again.")
