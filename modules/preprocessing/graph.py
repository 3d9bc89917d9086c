"""The preprocessing graph that training and serving share: file bytes to uint8 pixels."""

from typing import Any

import tensorflow as tf

from pixelrail.data.codecs.exif import get_mirrored_axes
from pixelrail.modules.preprocessing.decoding import DecodedImage, decode_image
from pixelrail.schema import feature_keys
from pixelrail.schema.records.preprocessing import MEAN, STANDARD_DEVIATION, PreprocessingSpec

type SizePair = tf.Tensor | list[int]  # height and width
# Indexed by EXIF orientation: transpose the stored image, then mirror its rows and its columns.
TRANSPOSED = [orientation in (5, 6, 7, 8) for orientation in range(9)]
MIRRORED = [get_mirrored_axes(orientation) for orientation in range(9)]
MAX_DIRECT_RESIZE_WIDTH = 16_384
KERNEL_RADIUS = 2  # in resized pixels: how far the resampling kernel reads outside the crop


def preprocessing_fn(
    inputs: dict[str, tf.Tensor], custom_config: dict[str, Any]
) -> dict[str, tf.Tensor]:
    """Preprocess a batch. Outputs are serialized: tf.Transform needs fixed shapes and no uint8."""
    spec, files = PreprocessingSpec.model_validate(custom_config), inputs[feature_keys.IMAGE]

    @tf.autograph.experimental.do_not_convert  # takes seconds, and no control flow needs it
    def serialize_image(index: tf.Tensor) -> dict[str, tf.Tensor]:
        return tf.nest.map_structure(tf.io.serialize_tensor, preprocess_image(files[index], spec))

    return tf.map_fn(
        serialize_image,
        tf.range(tf.size(files)),  # mapping over `files` would copy each file twice
        fn_output_signature={feature_keys.PIXELS: tf.string, feature_keys.SIZE: tf.string},
        parallel_iterations=2,  # each iteration holds a full decoded image
    )


def preprocess_image(content: tf.Tensor, spec: PreprocessingSpec) -> dict[str, tf.Tensor]:
    """Return the PIXELS and SIZE features of one file."""
    center = spec.crop and (spec.crop + 2 * KERNEL_RADIUS) / spec.resize
    image = decode_image(content, spec, None if spec.tile else spec.resize, center)
    size = _orient_size(image.size, image.orientation)
    if spec.tile:
        pixels = _apply_orientation(image.rgb, image.orientation)
    else:
        pixels = _resize_and_crop(image, compute_resized_size(size, spec), [spec.input_size] * 2)
    return {feature_keys.PIXELS: pixels, feature_keys.SIZE: size}


def preprocess_frame(content: tf.Tensor, spec: PreprocessingSpec) -> tf.Tensor:
    """Return the FRAME feature of one file: resized, and cropped only beyond a 2:1 aspect ratio."""
    image = decode_image(content, spec, spec.resize)
    resized = compute_resized_size(_orient_size(image.size, image.orientation), spec)
    return _resize_and_crop(image, resized, tf.minimum(resized, 2 * spec.resize))


def compute_resized_size(size: tf.Tensor, spec: PreprocessingSpec) -> tf.Tensor:
    if not spec.crop:
        return tf.constant([spec.resize] * 2)
    sides = tf.cast(size, tf.int64)
    short_side = tf.reduce_min(sides)
    return tf.cast((2 * sides * spec.resize + short_side) // (2 * short_side), tf.int32)


def normalize_pixels(pixels: tf.Tensor) -> tf.Tensor:
    """Convert uint8 pixels to float32, standardized per channel, as a backbone expects."""
    width = pixels.shape[-2]
    # Multiply by the reciprocal: tf.data may rewrite a division and change the last bit.
    scale = tf.constant([1 / (255 * deviation) for deviation in STANDARD_DEVIATION] * width)
    shift = tf.constant([255 * mean for mean in MEAN] * width)
    # Broadcasting over three channels is seven times slower than over whole rows.
    rows = tf.reshape(tf.cast(pixels, tf.float32), [-1, width * 3])
    return tf.reshape((rows - shift) * scale, tf.shape(pixels))


def _resize_and_crop(image: DecodedImage, resized: tf.Tensor, window: SizePair) -> tf.Tensor:
    """Return the center `window` of the oriented image at size `resized`, computing only that."""
    margin, orientation = resized - window, image.orientation
    # Orientation is applied last, so a mirrored axis starts with an odd margin's larger half.
    start = tf.where(tf.gather(MIRRORED, orientation), margin - margin // 2, margin // 2)
    resized, window, start = (_orient_size(pair, orientation) for pair in (resized, window, start))
    # A scaled decode rounds its size up, so the scale comes from the size in the header.
    scale = tf.cast(resized * image.ratio, tf.float32) / tf.cast(image.size, tf.float32)
    shift = -tf.cast(start, tf.float32)
    # The first pass outputs floats at the input's width: gigabytes for a very wide image.
    pixels = tf.cond(
        tf.shape(image.rgb)[1] < MAX_DIRECT_RESIZE_WIDTH,
        lambda: _resample_image(image.rgb, window, scale, shift),
        lambda: _transpose_image(
            _resample_image(
                _transpose_image(image.rgb), *map(_reverse_pair, (window, scale, shift))
            )
        ),
    )
    return _apply_orientation(pixels, orientation)


def _resample_image(
    rgb: tf.Tensor, size: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor
) -> tf.Tensor:
    """Resample vertically twice, with a transpose: the op's horizontal pass is 8x slower."""
    rows, columns = zip(*(tf.unstack(pair, num=2) for pair in (size, scale, shift)), strict=True)
    floats = _resample_rows(_transpose_image(_resample_rows(rgb, *rows)), *columns)
    # The triangle kernel has no negative lobe, so no value needs clipping.
    return _transpose_image(tf.cast(floats + 0.5, tf.uint8))


def _resample_rows(
    rgb: tf.Tensor, rows: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor
) -> tf.Tensor:
    column = tf.reshape(rgb, [1, tf.shape(rgb)[0], 1, -1])  # each row becomes one pixel's channels
    floats = tf.raw_ops.ScaleAndTranslate(
        images=column,
        size=[rows, 1],
        scale=[scale, 1.0],
        translation=[shift, 0.0],
        kernel_type="triangle",
    )
    return tf.reshape(floats, [rows, -1, 3])


def _apply_orientation(rgb: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    is_transposed = tf.gather(TRANSPOSED, orientation)
    transposed = tf.cond(is_transposed, lambda: _transpose_image(rgb), lambda: rgb)
    axes = tf.where(tf.gather(MIRRORED, orientation))[:, 0]
    return tf.cond(tf.size(axes) > 0, lambda: tf.reverse(transposed, axes), lambda: transposed)


def _orient_size(pair: SizePair, orientation: tf.Tensor) -> tf.Tensor:
    """Convert a height and width from stored to oriented axis order, or back."""
    return tf.where(tf.gather(TRANSPOSED, orientation), _reverse_pair(pair), pair)


def _transpose_image(rgb: tf.Tensor) -> tf.Tensor:
    return tf.transpose(rgb, [1, 0, 2])


def _reverse_pair(pair: SizePair) -> tf.Tensor:
    return tf.reverse(pair, [0])  # Grappler's shape inference fails on `[::-1]`
