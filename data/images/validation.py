"""Read and validate image files. No other code decides whether an image is usable."""

import contextlib
import errno
import functools
import hashlib
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from upath import UPath

from pixelrail.data.codecs import exif, icc, png, registry
from pixelrail.data.codecs.conversion import ConvertedFile, convert_file, convert_raster
from pixelrail.data.codecs.headers import StrippedFile, check_pixel_count
from pixelrail.data.codecs.hints import RenderingHints
from pixelrail.data.codecs.raster import Raster
from pixelrail.runtime.google_cloud import create_data_path
from pixelrail.schema.config.sections import MAX_SIZE_LIMIT, Limits
from pixelrail.schema.errors import ImageTooLargeError, InvalidImageError, MissingFileError
from pixelrail.schema.extras import describe_missing_extra

MEGABYTE = 1_000_000
_BAD_PROFILE_MESSAGE = (
    "The ICC profile is corrupt or does not fit the image, so the pixels are treated as sRGB. "
    "Export the image again if its colors are wrong."
)


@dataclass(frozen=True)
class ValidatedImage:
    """A JPEG, PNG, WebP or TIFF with only the metadata that its pixels depend on."""

    content: bytes = field(repr=False)
    format: str  # of the original: JPEG, PNG, WEBP, GIF, BMP, TIFF, AVIF or HEIF
    height: int  # after orientation
    width: int
    orientation: int  # of `content`, from EXIF or else XMP: 1 to 8
    plain_content: bytes = field(repr=False)  # `content` without its rendering hints
    is_deep: bool = False  # whether its samples are other than unsigned 8-bit
    notes: tuple[tuple[str, str], ...] = ()  # the kind and message of each finding

    @functools.cached_property
    def id(self) -> str:
        """The identity for splits and duplicates, which rendering hints do not change."""
        return hashlib.sha256(self.plain_content).hexdigest()

    @functools.cached_property
    def digest(self) -> str:
        """The cache key: it covers everything that the pixels depend on."""
        is_plain = self.content is self.plain_content
        return self.id if is_plain else hashlib.sha256(self.content).hexdigest()


def validate_image(content: bytes, limits: Limits, max_mb: float | None = None) -> ValidatedImage:
    """Strip or convert `content`, or raise `InvalidImageError`. No model affects the result.

    A JPEG, PNG or still WebP is not decoded, so corrupt pixel data is detected only later.
    """
    check_file_size(len(content), limits, max_mb)
    image_format = registry.identify_format(content)
    if stripped := registry.strip_metadata(content, limits):
        return _build_image(stripped, image_format, [])
    return _encode_converted(convert_file(content, limits), image_format, limits)


def validate_raster(raster: Raster) -> ValidatedImage:
    """Return what `validate_image` would for a TIFF of `raster`, which is already in memory."""
    return _encode_converted(convert_raster(raster), "TIFF", Limits(megapixels=MAX_SIZE_LIMIT))


def _encode_converted(
    converted: ConvertedFile, image_format: str, limits: Limits
) -> ValidatedImage:
    notes = [("discarded_data", converted.discarded)] if converted.discarded else []
    if isinstance(converted.source, bytes):
        stripped = replace(png.strip_metadata(converted.source, limits), hints=converted.hints)
        return _build_image(stripped, image_format, notes)
    from pixelrail.data.codecs.tiff import encode_raster

    raster = converted.source
    profile = _strip_profile(converted.hints, raster.photometric == "separated", notes)
    encoded = encode_raster(replace(raster, profile=profile))
    height, width, _ = raster.samples.shape
    return ValidatedImage(
        encoded, image_format, height, width, 1, encoded, raster.is_deep, tuple(notes)
    )


def _build_image(
    stripped: StrippedFile, image_format: str, notes: list[tuple[str, str]]
) -> ValidatedImage:
    profile = _strip_profile(stripped.hints, stripped.is_cmyk, notes)
    content = registry.embed_hints(
        replace(stripped, hints=replace(stripped.hints, profile=profile))
    )
    orientation = max(stripped.orientation, stripped.hints.xmp_orientation)
    height, width = exif.get_oriented_size(stripped.height, stripped.width, orientation)
    is_deep = png.is_16_bit(content)
    return ValidatedImage(
        content, image_format, height, width, orientation, stripped.content, is_deep, tuple(notes)
    )


def _strip_profile(hints: RenderingHints, is_cmyk: bool, notes: list[tuple[str, str]]) -> bytes:
    """Return the profile to apply, if any. Append to `notes` if it is unusable."""
    profile = icc.strip_profile(hints.profile) if hints.profile else b""
    if profile is None or (icc.is_cmyk_profile(profile) and not is_cmyk):
        notes.append(("bad_profile", _BAD_PROFILE_MESSAGE))
        return b""
    return profile


def count_conversion_pixels(content: bytes, limits: Limits) -> int:
    """Return how many pixels `validate_image` would decode: 0 if no conversion is needed."""
    # The graph decodes almost every JPEG and PNG, and stripping one twice costs milliseconds.
    image_format = registry.identify_format(content)
    if image_format in ("JPEG", "PNG") or registry.strip_metadata(content, limits):
        return 0
    if image_format == "TIFF":
        from pixelrail.data.codecs.tiff import count_pixels

        return count_pixels(content, limits)
    with registry.open_image(content) as image:
        check_pixel_count(image.height, image.width, limits)
    return image.height * image.width


def read_image_file(path: str, limits: Limits) -> bytes:
    """Read a local or remote file, after checking its size against `limits.file_mb`."""
    with locate_file(path) as (file, byte_count):
        check_file_size(byte_count, limits)
        return file.read_bytes()


@contextlib.contextmanager
def locate_file(path: str) -> Iterator[tuple[Path | UPath, int]]:
    """Yield a regular file and its size. Raise `InvalidImageError` if it cannot be opened."""
    file = _resolve_url(path) if "://" in path else Path(path)
    missing_error = MissingFileError(
        "There is no such file. Correct the path, or restore the file."
    )
    if "\0" in path:
        raise missing_error
    try:
        file_stat = file.stat()
        if not stat.S_ISREG(file_stat.st_mode):  # reading a pipe or a device can block forever
            raise MissingFileError("The path is not a regular file. Correct the path.")
        yield file, file_stat.st_size
    except PermissionError as error:
        raise InvalidImageError("Permission denied. Make the file readable.") from error
    except OSError as error:
        missing_errnos = (errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
        if isinstance(error, FileNotFoundError) or error.errno in missing_errnos:
            raise missing_error from error
        raise  # a disk or network failure does not make the image invalid


def _resolve_url(url: str) -> UPath:
    try:
        file = create_data_path(url)
        _ = file.fs
    except (ValueError, ImportError) as error:
        unsupported = "Unsupported URL scheme. Use a path, gs:// or https://."
        raise MissingFileError(describe_missing_extra(error) or unsupported) from None
    return file


def check_file_size(byte_count: int, limits: Limits, max_mb: float | None = None) -> None:
    limit_mb = limits.file_mb if max_mb is None else max_mb
    if byte_count > limit_mb * MEGABYTE:
        config_key = "limits.file_mb" if max_mb is None else "limits.upload_mb"
        raise ImageTooLargeError(
            f"The file has {byte_count:,} bytes, over the limit of {limit_mb:g} MB. "
            f"Reduce its size, or raise {config_key}."
        )
