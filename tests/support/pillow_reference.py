"""Full-resolution preprocessing with Pillow: an independent reference for the graph."""

import io

import numpy as np
from PIL import Image, ImageOps


def decode_with_pillow(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def preprocess_with_pillow(content, resize=256, crop=224):
    image = decode_with_pillow(content)
    width, height = (int(side * resize / min(image.size) + 0.5) for side in image.size)
    left, top = (width - crop) // 2, (height - crop) // 2
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized.crop((left, top, left + crop, top + crop)))


def encode_pixels(pixels, image_format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(buffer, image_format, **options)
    return buffer.getvalue()


def compute_mean_difference(actual, expected):
    return np.abs(np.asarray(actual, float) - expected).mean()
