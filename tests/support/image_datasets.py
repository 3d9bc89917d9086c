"""Generated datasets, for the tests of the sources, the audit and the intake."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from pixelrail.schema.config.sections import Config

SECRET = b"SecretCameraMaker"


def draw_scene(seed: int, size: tuple[int, int] = (64, 48)) -> Image.Image:
    """Draw smooth blobs under a few boxes. Different seeds give dissimilar images."""
    random = np.random.default_rng(seed)
    blobs = Image.fromarray(random.integers(40, 200, (5, 6, 3), dtype=np.uint8))
    image = blobs.resize(size, Image.Resampling.BICUBIC)
    for _ in range(4):
        left, top = (int(random.uniform(0.1, 0.7) * length) for length in size)
        box = (left, top, left + size[0] // 6, top + size[1] // 5)
        image.paste(tuple(random.integers(0, 230, 3).tolist()), box)
    return image


def add_timestamp(image: Image.Image) -> Image.Image:
    stamped = image.copy()
    position = (image.width * 0.03, image.height * 0.9)
    ImageDraw.Draw(stamped).text(
        position, "2026-03-04 05:06", "yellow", font_size=image.height / 16
    )
    return stamped


AUGMENTATIONS = {
    "mirrored": ImageOps.mirror,
    "rotated 1": lambda image: image.rotate(1),
    "rotated 5": lambda image: image.rotate(5, Image.Resampling.BILINEAR),
    "rotated 90": lambda image: image.rotate(90, expand=True),
    "letterboxed": lambda image: ImageOps.pad(image, (image.width, image.width)),
    "timestamped": add_timestamp,
}


def encode_image(image: Image.Image, image_format: str = "JPEG", **options) -> bytes:
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def encode_with_exif(image: Image.Image, image_format: str = "JPEG") -> bytes:
    """Encode `image` with `SECRET` in its EXIF data."""
    exif = Image.Exif()
    exif[0x010F] = SECRET.decode()
    content = encode_image(image, image_format, exif=exif)
    assert SECRET in content
    return content


def make_image(seed: int) -> bytes:
    return encode_image(draw_scene(seed))


def make_mask(seed: int, values: tuple[int, ...] = (0, 255)) -> Image.Image:
    """Return a mask filled with `values[0]`, with a wide stripe of each other value."""
    pixels = np.full((48, 64), values[0], np.uint8)
    for index, value in enumerate(values[1:]):
        pixels[12 * index + 4 : 12 * index + 14, seed % 20 : 40 + seed % 20] = value
    return Image.fromarray(pixels)


def write_files(root: Path, files: dict[str, bytes | str]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def make_class_files(
    classes=("cat", "dog", "owl"), per_class: int = 20, start: int = 0
) -> dict[str, bytes]:
    """Return image files by relative path, with one directory per class."""
    return {
        f"{name}/{number}.jpg": make_image(start + 1000 * index + number)
        for index, name in enumerate(classes)
        for number in range(per_class)
    }


def make_mask_files(image_count: int = 40, values: tuple[int, ...] = (0, 255)) -> dict[str, bytes]:
    files = {f"images/{number}.jpg": make_image(number) for number in range(image_count)}
    return files | {
        f"masks/{number}.png": encode_image(make_mask(number, values), "PNG")
        for number in range(image_count)
    }


def make_config(path, *, data: dict | None = None, **sections) -> Config:
    return Config.model_validate({"data": {"path": str(path), **(data or {})}, **sections})
