"""Convert a PIL image or a NumPy array to an input of the batcher.

Plain 8-bit pixels stay an array. Other pixels become an uncompressed file, so that color profiles,
transparency and value ranges are handled by the code that handles them for files.
"""

import contextlib
import io

import numpy as np
from PIL import Image, ImageFile, PngImagePlugin

from pixelrail.data.codecs import color_spaces, exif, png, registry
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.preprocessing import PreprocessingSpec

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
TIFF_MODES = ("CMYK", "LAB", "I", "I;16L", "F")
# Pillow would reduce 16-bit color to 8 bits, ignore nodata and code points, and read any band 4
# as alpha.
REREAD_FORMATS = ("AVIF", "PNG", "TIFF")


def convert_image(image: Image.Image | np.ndarray, spec: PreprocessingSpec) -> np.ndarray | bytes:
    """Return a copy as [height, width, 3] uint8 or as a file, or raise `InvalidImageError`."""
    if isinstance(image, np.ndarray):
        return _convert_array(image, spec)
    # An AVIF has no tiles, and loading it clears `fp`.
    is_unloaded = isinstance(image, ImageFile.ImageFile) and (image.tile or image.format == "AVIF")
    is_reread = is_unloaded and image.tell() == 0 and image.format in REREAD_FORMATS
    if is_reread and (source := getattr(image, "fp", None)):
        with contextlib.suppress(ValueError):  # `load` reports a closed file
            source.seek(0)
            return source.read()
    try:
        image.load()
    except (OSError, ValueError, SyntaxError) as error:
        raise InvalidImageError(f"The PIL image cannot be loaded: {error}") from None
    if 0 in image.size:
        raise InvalidImageError(f"The PIL image is empty: its size is {image.size}.")
    xmp_orientation = registry.get_xmp_orientation(image) if spec.color_managed else 1
    image = exif.apply_orientation(image, max(registry.get_orientation(image), xmp_orientation))
    if image.mode not in PNG_MODES + TIFF_MODES:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    profile = image.info.get("icc_profile")
    gamma = None if "srgb" in image.info else image.info.get("gamma")
    color_space = color_spaces.read_image_info(image)
    has_hints = profile or gamma or color_space
    if image.mode in ("L", "RGB") and not (has_hints or image.has_transparency_data):
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    file = io.BytesIO()
    if image.mode in PNG_MODES:
        chunks = PngImagePlugin.PngInfo()
        if color_space:
            chunks.add(*color_space)
        if gamma:
            chunks.add(b"gAMA", round(gamma * png.GAMMA_SCALE).to_bytes(4))
        image.save(file, "PNG", compress_level=0, icc_profile=profile, pnginfo=chunks)
    else:
        image.save(file, "TIFF", compression="raw", icc_profile=profile)
    return file.getvalue()


def _convert_array(array: np.ndarray, spec: PreprocessingSpec) -> np.ndarray | bytes:
    channel_count = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channel_count not in (1, 3, 4) or not array.size:
        raise InvalidImageError(
            f"The array has shape {array.shape}, not (height, width) or (height, width, channels) "
            "with 1, 3 or 4 channels. Move the channels to the last axis. Pass a batch as a list."
        )
    pixels = array.reshape(array.shape[:2]) if channel_count == 1 else array
    if array.dtype == np.uint8:
        if channel_count == 3:
            return np.array(pixels, order="C")
        return convert_image(Image.fromarray(pixels), spec)
    if not (array.dtype.name == "uint16" or (array.dtype.kind == "f" and spec.value_range)):
        raise InvalidImageError(
            f"The array has dtype {array.dtype}, whose value range is ambiguous. Convert it to "
            "uint8 from 0 to 255. Floats are accepted only by a model that has a value range."
        )
    import tifffile

    file = io.BytesIO()
    pixels = pixels.astype(np.float32) if array.dtype.kind == "f" else pixels
    tifffile.imwrite(file, pixels, photometric="minisblack" if channel_count == 1 else "rgb")
    return file.getvalue()
