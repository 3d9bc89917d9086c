"""Parse JPEG, PNG and WebP headers with TensorFlow graph ops, without decoding pixels."""

from typing import NamedTuple

import tensorflow as tf

from pixelrail.data.codecs import color_spaces, exif, hints, jpeg, png, tone_mapping
from pixelrail.modules.preprocessing.byte_ops import (
    decode_uint,
    find_chunks,
    get_length,
    read_bytes,
    read_uint,
    require,
    slice_bytes,
)
from pixelrail.modules.preprocessing.color import PROFILE_MESSAGE, REMEDY

ORIENTATION_TAG = 0x0112
_MAX_BLOCK_SIZE = 0xFFFF  # of the metadata that is read, as in a JPEG segment
_END_OF_SEARCH = 2**40  # a chunk size that ends `find_chunks`
_MAX_TABLES_SIZE = 1500  # of a JPEG's quantization and Huffman tables, which take about 600
_MAX_RATIO = 8


class Header(NamedTuple):
    size: tf.Tensor  # [2] int32: the stored height and width
    orientation: tf.Tensor  # the EXIF value, 1 to 8
    profile: tf.Tensor  # ICC, or an empty string


class PngHeader(NamedTuple):
    common: Header
    is_transparent: tf.Tensor
    is_16_bit: tf.Tensor
    gamma: tf.Tensor  # the value of a gAMA chunk that applies, or 0
    has_color_space: tf.Tensor  # other than sRGB, in a cICP or cHRM chunk that applies
    full_size: tf.Tensor  # of the original, if `prepare_for_graph` reduced it by `ratio`
    ratio: tf.Tensor


def is_jpeg(content: tf.Tensor) -> tf.Tensor:
    return slice_bytes(content, 0, 2) == b"\xff\xd8"


def is_png(content: tf.Tensor) -> tf.Tensor:
    return slice_bytes(content, 0, 4) == b"\x89PNG"


def is_progressive_jpeg(content: tf.Tensor) -> tf.Tensor:
    (offset,) = find_chunks(content, 2, [{0: b"\xff\xc2"}], lambda _, head: _measure_segment(head))
    return offset < get_length(content)


def parse_jpeg_header(content: tf.Tensor, uses_xmp: bool) -> Header:
    def measure_segment(offset: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
        # Walking the tables is slow, so do it only if metadata may follow them.
        following = slice_bytes(content, offset, _MAX_TABLES_SIZE)
        has_metadata = tf.strings.regex_full_match(following, r"\C*(Exif|ICC_PROF|ns\.adobe)\C*")
        is_last = (window[1] < 0xE0) & ~has_metadata
        return tf.where(is_last, tf.constant(_END_OF_SEARCH, tf.int64), _measure_segment(window))

    def read_body(offset: tf.Tensor, prefix_size: int) -> tf.Tensor:
        size = tf.maximum(read_uint(content, offset + 2, 2) - 2 - prefix_size, 0)
        return slice_bytes(content, offset + 4 + prefix_size, size)

    signatures = [
        {0: b"\xff\xe1", 4: exif.PREFIX},
        {0: b"\xff\xe1", 4: jpeg.XMP_PREFIX},
        {0: b"\xff\xe2", 4: jpeg.ICC_PREFIX + b"\1"},
    ]
    exif_at, xmp_at, icc_at = find_chunks(content, 2, signatures, measure_segment)
    exif_block = slice_bytes(content, exif_at + 4, _MAX_BLOCK_SIZE)
    orientation = _parse_orientation(exif_block, read_body(xmp_at, 0) if uses_xmp else None)
    profile = read_body(icc_at, len(jpeg.ICC_PREFIX) + 2)
    return Header(tf.io.extract_jpeg_shape(content)[:2], orientation, profile)


def parse_png_header(content: tf.Tensor, uses_hints: bool) -> PngHeader:
    length = get_length(content)
    # Walking the image data's many chunks is slow, so do it only if metadata may follow them.
    tail = slice_bytes(content, tf.maximum(length - _MAX_BLOCK_SIZE, 0), _MAX_BLOCK_SIZE)
    has_late_metadata = tf.strings.regex_full_match(tail, r"\C*(eXIf|iTXtXML:)\C*")

    def measure_chunk(_: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
        size, name = tf.unstack(decode_uint(tf.reshape(window[:8], [2, 4])), num=2)
        is_last = (name == int.from_bytes(b"IDAT")) & ~has_late_metadata
        is_last |= name == int.from_bytes(b"IEND")
        return tf.where(is_last, tf.constant(_END_OF_SEARCH, tf.int64), size + 12)

    def read_body(offset: tf.Tensor) -> tf.Tensor:
        return slice_bytes(content, offset + 8, read_uint(content, offset, 4))

    names = (
        b"eXIf",
        b"iTXt" + png.XMP_KEYWORD,
        b"iCCP",
        b"sRGB",
        b"gAMA",
        b"tRNS",
        png.GEOMETRY_CHUNK,
        b"cICP",
        b"cHRM",
    )
    exif_at, xmp_at, icc_at, srgb_at, gamma_at, key_at, geometry_at, cicp_at, chrm_at = find_chunks(
        content, 8, [{4: name} for name in names], measure_chunk
    )
    size = tf.stack([read_uint(content, 20, 4), read_uint(content, 16, 4)])
    geometry = decode_uint(tf.reshape(read_bytes(content, geometry_at + 8, 12), [3, 4]))
    ratio = tf.clip_by_value(geometry[2], 1, _MAX_RATIO)
    is_reduced = tf.reduce_all((geometry[:2] + ratio - 1) // ratio == size)

    xmp, profile, gamma = None, tf.constant(b""), tf.constant(0, tf.int64)
    if uses_hints:
        xmp_message = f"The PNG has over 64 KB of compressed XMP. {REMEDY}"
        xmp = _inflate(read_body(xmp_at), r"[^\0]*\0\x01\0[^\0]*\0[^\0]*\0", xmp_message)
        profile = _inflate(read_body(icc_at), r"\C*?\0\0", PROFILE_MESSAGE)
        stored_gamma = read_uint(content, gamma_at + 8, 4)
        relative = tf.cast(stored_gamma, tf.float64) * (hints.DISPLAY_GAMMA / png.GAMMA_SCALE)
        is_overridden = tf.minimum(icc_at, srgb_at) < length
        is_applied = (tf.abs(relative - 1) > hints.GAMMA_TOLERANCE) & ~is_overridden
        gamma = tf.where(is_applied, stored_gamma, gamma)
    has_color_space = tf.where(
        cicp_at < length,
        _has_converted_code_points(content, cicp_at + 8),
        (chrm_at < length) & (srgb_at == length) & _has_other_chromaticities(content, chrm_at + 8),
    )
    return PngHeader(
        Header(tf.cast(size, tf.int32), _parse_orientation(read_body(exif_at), xmp), profile),
        is_transparent=(read_uint(content, 25, 1) >= 4) | (key_at < length),
        is_16_bit=read_uint(content, 24, 1) == 16,
        gamma=gamma,
        has_color_space=has_color_space & (icc_at == length),
        full_size=tf.cast(tf.where(is_reduced, geometry[:2], size), tf.int32),
        ratio=tf.where(is_reduced, tf.cast(ratio, tf.int32), 1),
    )


def parse_webp_header(content: tf.Tensor, uses_xmp: bool) -> Header:
    def read_le(offset: tf.Tensor | int, length: int) -> tf.Tensor:
        return read_uint(content, offset, length, is_little_endian=True)

    def measure_chunk(_: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
        size = decode_uint(window[4:8], is_little_endian=True)
        return 8 + size + size % 2

    chunk_type = slice_bytes(content, 12, 4)
    is_extended = chunk_type == b"VP8X"
    is_webp = (slice_bytes(content, 0, 4) == b"RIFF") & (slice_bytes(content, 8, 4) == b"WEBP")
    # decode_webp aborts the process on an animated file.
    is_animated = is_extended & (tf.bitwise.bitwise_and(read_le(20, 1), 2) > 0)
    canvas = tf.stack([read_le(27, 3), read_le(24, 3)]) + 1
    lossless = tf.stack([read_le(21, 4) // 2**14, read_le(21, 4)]) % 2**14 + 1
    lossy = tf.stack([read_le(28, 2), read_le(26, 2)]) % 2**14
    size = tf.where(is_extended, canvas, tf.where(chunk_type == b"VP8L", lossless, lossy))
    size = require(is_webp & ~is_animated, f"Not a JPEG, PNG or still WebP image. {REMEDY}", size)
    offsets = find_chunks(content, 12, [{0: b"EXIF"}, {0: b"XMP "}, {0: b"ICCP"}], measure_chunk)
    exif_block, xmp, profile = (slice_bytes(content, at + 8, read_le(at + 4, 4)) for at in offsets)
    orientation = _parse_orientation(exif_block, xmp if uses_xmp else None)
    return Header(tf.cast(size, tf.int32), orientation, profile)


def _has_converted_code_points(content: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    primaries, transfer = tf.unstack(read_bytes(content, offset, 2), num=2)
    is_wide = tf.reduce_any(tf.equal(primaries, list(tone_mapping.GAMUT_MATRICES)))
    return is_wide | tf.reduce_any(tf.equal(transfer, color_spaces.CONVERTED_TRANSFERS))


def _has_other_chromaticities(content: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    values = decode_uint(tf.reshape(read_bytes(content, offset, 32), [8, 4]))
    differences = tf.abs(values - color_spaces.SRGB_CHROMATICITIES)
    return tf.reduce_max(differences) > color_spaces.CHROMATICITY_TOLERANCE


def _measure_segment(window: tf.Tensor) -> tf.Tensor:
    _, marker, high, low = tf.unstack(window[:4], num=4)
    # 0xFF is a fill byte, and 0xDA starts the scan data.
    step = tf.where(marker == 0xFF, tf.ones_like(low), 2 + high * 256 + low)
    return tf.where(marker == 0xDA, tf.constant(_END_OF_SEARCH, tf.int64), step)


def _inflate(body: tf.Tensor, prefix_pattern: str, message: str) -> tf.Tensor:
    """Decompress what follows `prefix_pattern`. Return a `body` without that prefix unchanged."""

    def decompress() -> tf.Tensor:
        stream = tf.strings.regex_replace(body, f"^{prefix_pattern}", "", replace_global=False)
        # The size limit bounds a decompression bomb.
        is_valid = (get_length(stream) <= _MAX_BLOCK_SIZE) & (read_uint(stream, 0, 2) % 31 == 0)
        return tf.io.decode_compressed(require(is_valid, message, stream), "ZLIB")

    is_compressed = tf.strings.regex_full_match(body, rf"{prefix_pattern}\C*")
    return tf.cond(is_compressed, decompress, lambda: body)


def _parse_orientation(exif_block: tf.Tensor, xmp: tf.Tensor | None) -> tf.Tensor:
    """Return the orientation in an EXIF block, else the one in an XMP packet, else 1."""

    def parse_exif() -> tf.Tensor:
        tiff_offset = tf.where(slice_bytes(exif_block, 0, 6) == exif.PREFIX, 6, 0)
        tiff = slice_bytes(exif_block, tiff_offset, _MAX_BLOCK_SIZE)
        is_little_endian = slice_bytes(tiff, 0, 2) == b"II"
        ifd_offset = read_uint(tiff, 4, 4, is_little_endian)
        # Tags are sorted and few precede the orientation, so 64 entries suffice.
        entries = tf.reshape(read_bytes(tiff, ifd_offset + 2, 64 * 12), [64, 12])
        fields = entries[:, 0:2], entries[:, 2:4], entries[:, 8:10], entries[:, 8:12]
        tags, types, shorts, longs = (decode_uint(field, is_little_endian) for field in fields)
        values = tf.where(types == 4, longs, shorts)
        is_entry = tf.range(64, dtype=tf.int64) < read_uint(tiff, ifd_offset, 2, is_little_endian)
        values = tf.where((values >= 1) & (values <= 8), tf.cast(values, tf.int32), 1)
        return tf.reduce_max(tf.where(is_entry & (tags == ORIENTATION_TAG), values, 0))

    def parse_xmp() -> tf.Tensor:
        pattern = rf"^\C*?{hints.XMP_ORIENTATION_PATTERN}\C*"
        digit = tf.strings.regex_replace(xmp, pattern, r"\1")
        is_found = tf.strings.regex_full_match(xmp, pattern)
        return tf.strings.to_number(tf.where(is_found, digit, b"1"), tf.int32)

    orientation = tf.cond(exif_block == b"", lambda: tf.constant(0), parse_exif)
    if xmp is None:
        return tf.maximum(orientation, 1)
    return tf.cond((orientation == 0) & (xmp != b""), parse_xmp, lambda: tf.maximum(orientation, 1))
