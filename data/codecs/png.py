"""Strip metadata from a PNG without changing its compressed image data."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from pixelrail.data.codecs import color_spaces, exif, hints
from pixelrail.data.codecs.headers import (
    MAX_CHUNK_COUNT,
    StrippedFile,
    check_pixel_count,
    make_corrupt_error,
    make_truncated_error,
    translate_decoder_errors,
)
from pixelrail.data.codecs.raster import Raster
from pixelrail.schema.config.sections import Limits

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_END = 33  # the signature and the IHDR chunk
GEOMETRY_CHUNK = b"prSZ"  # private: a reduced image's full height and width, and its ratio
XMP_KEYWORD = b"XML:com.adobe.xmp\0"
GAMMA_SCALE = 100_000

_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_BIT_DEPTHS = {
    _GRAY: (1, 2, 4, 8, 16),
    _RGB: (8, 16),
    _PALETTE: (1, 2, 4, 8),
    _GRAY_ALPHA: (8, 16),
    _RGBA: (8, 16),
}
_HEADER = struct.Struct(">IIBBBBB")
_BIT_DEPTH_OFFSET = 24
_MAX_METADATA_BYTES = 8_000_000  # of one chunk, decompressed
# Valid only before the image data.
_LEADING_CHUNKS = (b"PLTE", b"tRNS", b"iCCP", b"sRGB", b"gAMA", b"cICP", b"cHRM")
_IEND_CHUNK = b"\0\0\0\0IEND\xae\x42\x60\x82"


def strip_metadata(content: bytes, limits: Limits) -> StrippedFile:
    """Keep only the default image of an animated PNG."""
    chunks = _iter_chunks(content)
    name, header, _ = next(chunks, (b"", b"", b""))
    if name != b"IHDR" or len(header) != _HEADER.size:
        raise make_corrupt_error("it does not start with a PNG header")
    width, height, depth, color_type, compression, filtering, interlace = _HEADER.unpack(header)
    check_pixel_count(height, width, limits)
    if depth not in _BIT_DEPTHS.get(color_type, ()) or compression or filtering or interlace > 1:
        raise make_corrupt_error("its IHDR chunk has invalid fields")

    bodies: dict[bytes, bytes] = {}
    data_chunks = []
    for name, body, chunk in chunks:
        if name == b"IDAT":
            data_chunks.append(chunk)
        elif (
            name == b"eXIf"
            or (name in _LEADING_CHUNKS and not data_chunks)
            or (name == b"iTXt" and body[: len(XMP_KEYWORD)] == XMP_KEYWORD)
        ):
            bodies.setdefault(name, bytes(body))
    if not data_chunks:
        raise make_corrupt_error("it has no image data")

    orientation = exif.read_orientation(bodies.get(b"eXIf", b""))
    parts = [SIGNATURE, encode_chunk(b"IHDR", bytes(header))]
    parts += _iter_color_chunks(color_type, depth, bodies)
    if orientation != 1:
        parts.append(encode_chunk(b"eXIf", exif.encode_orientation(orientation)))
    stripped = b"".join([*parts, *data_chunks, _IEND_CHUNK])
    return StrippedFile(stripped, height, width, orientation, _read_hints(bodies))


def embed_hints(stripped: StrippedFile) -> bytes:
    found, chunks = stripped.hints, {}
    if found.profile:
        chunks[b"iCCP"] = b"ICC\0\0" + zlib.compress(found.profile)
    if found.color_space:
        chunks[found.color_space.chunk_name] = found.color_space.body
    if found.gamma:
        chunks[b"gAMA"] = round(found.gamma * GAMMA_SCALE).to_bytes(4)
    if found.xmp_orientation != 1:
        chunks[b"iTXt"] = (
            XMP_KEYWORD + bytes(4) + hints.encode_xmp_orientation(found.xmp_orientation)
        )
    return _insert_chunks(stripped.content, chunks)


def embed_geometry(content: bytes, size: tuple[int, int], ratio: int, orientation: int) -> bytes:
    """Record that the pixels are those of an image of `size`, downscaled by `ratio`."""
    geometry = struct.pack(">3I", *size, ratio)
    chunks = {GEOMETRY_CHUNK: geometry, b"eXIf": exif.encode_orientation(orientation)}
    return _insert_chunks(content, chunks)


def read_color_space(content: bytes) -> color_spaces.ColorSpace | None:
    """Return the color space of a validated file, which is in its first chunk after the header."""
    name, body, _ = next(_iter_chunks(content, HEADER_END))
    return _parse_color_space({name: bytes(body)})


def is_16_bit(content: bytes) -> bool:
    return content.startswith(SIGNATURE) and content[_BIT_DEPTH_OFFSET] == 16


def read_raster(content: bytes) -> Raster:
    """Decode a 16-bit file. Pillow keeps 16 bits only for a gray one."""
    import imagecodecs

    with translate_decoder_errors("PNG"):
        samples = np.atleast_3d(imagecodecs.png_decode(content))
    is_rgb, has_alpha = samples.shape[2] > 2, samples.shape[2] % 2 == 0
    return Raster(
        samples, "rgb" if is_rgb else "minisblack", 16, "unassalpha" if has_alpha else None
    )


def scale_color_key(image: Image.Image, content: bytes) -> None:
    """Pillow reduces a 16-bit RGB file's samples to 8 bits, but not its transparent color."""
    if (key := image.info.get("transparency")) and image.mode == "RGB" and is_16_bit(content):
        image.info["transparency"] = tuple(channel >> 8 for channel in key)


def _read_hints(bodies: dict[bytes, bytes]) -> hints.RenderingHints:
    profile, xmp = bodies.get(b"iCCP", b""), bodies.get(b"iTXt", b"").removeprefix(XMP_KEYWORD)
    if profile:  # a corrupt one stays as it is, so that it is reported
        profile = _decompress(profile.partition(b"\0")[2][1:]) or profile
    if xmp.startswith(b"\1"):
        xmp = _decompress(xmp[2:].split(b"\0", 2)[-1])
    gamma = int.from_bytes(bodies.get(b"gAMA", b"")[:4]) / GAMMA_SCALE
    is_overridden = profile or b"sRGB" in bodies
    is_applied = gamma and abs(gamma * hints.DISPLAY_GAMMA - 1) > hints.GAMMA_TOLERANCE
    return hints.RenderingHints(
        profile,
        gamma if is_applied and not is_overridden else None,
        hints.read_xmp_orientation(xmp, bodies.get(b"eXIf", b"")),
        None if profile else _parse_color_space(bodies),
    )


def _parse_color_space(bodies: dict[bytes, bytes]) -> color_spaces.ColorSpace | None:
    if len(code_points := bodies.get(b"cICP", b"")) == 4:
        return color_spaces.parse_code_points(*code_points[:2])
    if b"cHRM" in bodies and b"sRGB" not in bodies:
        return color_spaces.parse_chromaticities(bodies[b"cHRM"])
    return None


def _decompress(data: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, _MAX_METADATA_BYTES)
    except zlib.error:
        return b""


def _insert_chunks(content: bytes, bodies: dict[bytes, bytes]) -> bytes:
    chunks = (encode_chunk(name, body) for name, body in bodies.items())
    return b"".join([content[:HEADER_END], *chunks, memoryview(content)[HEADER_END:]])


def _iter_chunks(
    content: bytes, start: int = len(SIGNATURE)
) -> Iterator[tuple[bytes, memoryview, memoryview]]:
    """Yield each chunk's name, body and raw bytes."""
    view = memoryview(content)
    for _ in range(MAX_CHUNK_COUNT):
        end = start + 12 + int.from_bytes(view[start : start + 4])
        if end > len(content):
            raise make_truncated_error()
        name = content[start + 4 : start + 8]
        if name == b"IEND":
            return
        # The graph verifies the CRC of image chunks, but Pillow does not.
        if zlib.crc32(view[start + 4 : end - 4]) == int.from_bytes(view[end - 4 : end]):
            yield name, view[start + 8 : end - 4], view[start:end]
        elif name in (b"IHDR", b"PLTE", b"tRNS", b"IDAT"):
            raise make_corrupt_error(f"the checksum of its {name.decode()} chunk is wrong")
        start = end
    raise make_corrupt_error(f"it has over {MAX_CHUNK_COUNT:,} chunks")


def _iter_color_chunks(color_type: int, depth: int, bodies: dict[bytes, bytes]) -> Iterator[bytes]:
    """Yield the PLTE and tRNS chunks, without data that libpng ignores but Pillow applies."""
    transparency = bodies.get(b"tRNS", b"")
    if color_type == _PALETTE:
        palette = bodies.get(b"PLTE", b"")[: 3 << depth]
        if not palette or len(palette) % 3:
            raise make_corrupt_error("its palette is missing or incomplete")
        yield encode_chunk(b"PLTE", palette)
        is_valid = 0 < len(transparency) <= len(palette) // 3
    else:
        is_valid = len(transparency) == {_GRAY: 2, _RGB: 6}.get(color_type)
        is_valid = is_valid and int(np.frombuffer(transparency, ">u2").max()) < 1 << depth
    if is_valid:
        yield encode_chunk(b"tRNS", transparency)


def encode_chunk(name: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + name + body + zlib.crc32(body, zlib.crc32(name)).to_bytes(4)
