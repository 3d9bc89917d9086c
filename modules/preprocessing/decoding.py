"""Decode image bytes to RGB with TensorFlow graph ops."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from pixelrail.modules.preprocessing import color, headers
from pixelrail.modules.preprocessing.byte_ops import require
from pixelrail.schema.records.preprocessing import PreprocessingSpec

JPEG_RATIOS = (1, 2, 4, 8)
MARGIN_PIXELS = 3  # covers rounding, and chroma upsampling at the crop boundary


class DecodedImage(NamedTuple):
    rgb: tf.Tensor  # [height, width, 3] uint8, before the EXIF orientation is applied
    size: tf.Tensor  # [2] int32: the stored height and width at full scale
    ratio: tf.Tensor  # the downscale factor of `rgb` relative to `size`
    orientation: tf.Tensor


type _ImageAndProfile = tuple[DecodedImage, tf.Tensor]


def decode_image(
    content: tf.Tensor,
    spec: PreprocessingSpec,
    min_size: int | None = None,
    center: float | None = None,
) -> DecodedImage:
    """Decode one file. A JPEG is decoded at the smallest scale with a short side >= `min_size`.

    `center` limits a JPEG decode to a centered square, sized as a fraction of the short side.
    Pixels above or left of that square may be black, and the other margins may be missing.
    """
    # tf.io.decode_image is inexact on JPEG, so dispatch on the format here.
    image, profile = tf.cond(
        headers.is_jpeg(content),
        lambda: _decode_jpeg(content, spec, min_size, center),
        lambda: _call_out_of_line(lambda file: _decode_png_or_webp(file, spec), content),
    )
    if not spec.color_managed:
        return image
    convert = functools.partial(_call_out_of_line, color.apply_profile, image.rgb, profile)
    return image._replace(rgb=tf.cond(profile == b"", lambda: image.rgb, convert))


def _call_out_of_line[Result](function: Callable[..., Result], *arguments: tf.Tensor) -> Result:
    """The executor visits every op of an inlined branch, even of one that is not taken."""
    traced = tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
    return traced(*arguments)


def _decode_png_or_webp(content: tf.Tensor, spec: PreprocessingSpec) -> _ImageAndProfile:
    return tf.cond(
        headers.is_png(content),
        lambda: _decode_png(content, spec),
        lambda: _decode_webp(content, spec),
    )


def _decode_jpeg(
    content: tf.Tensor, spec: PreprocessingSpec, min_size: int | None, center: float | None
) -> _ImageAndProfile:
    header = headers.parse_jpeg_header(content, spec.color_managed)
    is_large = tf.reduce_prod(tf.cast(header.size, tf.float64)) > spec.full_decode_megapixels * 1e6
    is_scalable = tf.cond(
        is_large & bool(min_size), lambda: ~headers.is_progressive_jpeg(content), lambda: False
    )
    content = _check_megapixels(content, header.size, spec, is_scalable)
    ratios = JPEG_RATIOS if min_size else JPEG_RATIOS[:1]
    is_large_enough = tf.reduce_min(header.size) >= tf.constant(ratios) * (min_size or 0)
    ratio_index = tf.maximum(tf.reduce_sum(tf.cast(is_large_enough, tf.int32)) - 1, 0)
    ratio = tf.gather(ratios, ratio_index)
    scaled_size = (header.size + ratio - 1) // ratio
    margin = tf.constant([0, 0])
    if center:
        # Huffman decoding dominates. It must start at the top, but can stop after the last
        # required row. Later decoding steps skip the other margins too.
        crop_size = tf.cast(center * tf.cast(tf.reduce_min(scaled_size), tf.float32), tf.int32)
        margin = tf.maximum((scaled_size - crop_size) // 2 - MARGIN_PIXELS, 0)
    window = tf.concat([margin, scaled_size - 2 * margin], 0)
    # Only this DCT method matches the pixels of Pillow and browsers.
    decode = functools.partial(
        tf.io.decode_and_crop_jpeg, content, window, 3, dct_method="INTEGER_ACCURATE"
    )
    branches = [functools.partial(decode, ratio=value) for value in ratios]
    rgb = tf.switch_case(ratio_index, branches)
    # Restore the pixel coordinates, so that the resize rounds as it does on a full decode.
    rgb = tf.pad(rgb, [[margin[0], 0], [margin[1], 0], [0, 0]])
    return DecodedImage(rgb, header.size, ratio, header.orientation), header.profile


def _decode_png(content: tf.Tensor, spec: PreprocessingSpec) -> _ImageAndProfile:
    header = headers.parse_png_header(content, spec.color_managed)
    content = _check_megapixels(content, header.common.size, spec)
    content = _check_megapixels(content, header.full_size, spec, is_scalable=True)
    if spec.applies_primaries:
        message = f"The PNG's cICP or cHRM chunk is not that of sRGB. {color.REMEDY}"
        content = require(~header.has_color_space, message, content)

    def decode_8_bit() -> tf.Tensor:
        # With 4 channels, decode_png makes an opaque file of under 8 bits nearly transparent.
        rgb = tf.cond(
            header.is_transparent,
            lambda: _blend_on_white(tf.io.decode_png(content, 4)),
            lambda: tf.io.decode_png(content, 3),
        )
        return tf.cond(header.gamma > 0, lambda: color.apply_gamma(rgb, header.gamma), lambda: rgb)

    def decode_16_bit() -> tf.Tensor:
        message = f"The PNG has 16 bits and a gamma other than 2.2. {color.REMEDY}"
        samples = tf.io.decode_png(require(header.gamma == 0, message, content), 4, tf.uint16)
        rgb = color.scale_16_bit(samples[..., :3], spec.value_range)
        alpha = tf.cast(tf.bitwise.right_shift(samples[..., 3:], 8), tf.uint8)
        return tf.cond(
            header.is_transparent, lambda: _blend_on_white(tf.concat([rgb, alpha], 2)), lambda: rgb
        )

    rgb = tf.cond(header.is_16_bit & spec.color_managed, decode_16_bit, decode_8_bit)
    image = DecodedImage(rgb, header.full_size, header.ratio, header.common.orientation)
    return image, header.common.profile


def _decode_webp(content: tf.Tensor, spec: PreprocessingSpec) -> _ImageAndProfile:
    header = headers.parse_webp_header(content, spec.color_managed)
    pixels = tf.io.decode_webp(_check_megapixels(content, header.size, spec), channels=0)[0]
    rgb = tf.cond(tf.shape(pixels)[2] == 4, lambda: _blend_on_white(pixels), lambda: pixels)
    rgb = tf.ensure_shape(rgb, [None, None, 3])
    return DecodedImage(rgb, header.size, tf.constant(1), header.orientation), header.profile


def _check_megapixels(
    content: tf.Tensor,
    size: tf.Tensor,
    spec: PreprocessingSpec,
    is_scalable: tf.Tensor | bool = False,
) -> tf.Tensor:
    """Return `content` with a control dependency on the limit that applies to it."""
    area, full_limit = tf.reduce_prod(tf.cast(size, tf.float64)), spec.full_decode_megapixels
    is_allowed = (area <= full_limit * 1e6) | ((area <= spec.megapixels * 1e6) & is_scalable)
    message = (
        f"The image is over {spec.megapixels:g} megapixels (limits.megapixels), or is decoded at "
        f"full size and over {full_limit:g} (limits.decoded_megapixels). Downscale it."
    )
    return require(is_allowed, message, content)


def _blend_on_white(rgba: tf.Tensor) -> tf.Tensor:
    # 16 bits hold the product; floats would take twice the memory.
    darkness = tf.cast(255 - rgba[..., :3], tf.uint16) * tf.cast(rgba[..., 3:], tf.uint16)
    return 255 - tf.cast((darkness + 127) // 255, tf.uint8)
