import numpy as np
import pytest
from image_datasets import SECRET, encode_image, encode_with_exif, make_image, make_mask
from PIL import Image

from pixelrail.data.images.validation import validate_image
from pixelrail.data.masks.class_indices import inspect_mask
from pixelrail.data.masks.stripping import strip_mask
from pixelrail.schema.config.sections import Limits


def make_palette_mask():
    mask = make_mask(0, (0, 1, 2))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return mask


MASKS = {
    "gray": make_mask(0, (0, 1, 255)),
    "bits": make_mask(0).convert("1"),
    "16-bit": Image.fromarray(np.asarray(make_mask(0, (0, 1, 2))).astype(np.uint16) * 300),
    "palette": make_palette_mask(),
    "RGB": make_palette_mask().convert("RGB"),
    "gray as RGB": make_mask(0).convert("RGB"),
}


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("variant", MASKS)
def test_strip_mask_removes_only_metadata(variant, image_format):
    limits = Limits()
    image = validate_image(make_image(0), limits)
    stripped = strip_mask(encode_with_exif(MASKS[variant], image_format), image, limits)
    assert SECRET not in stripped
    assert strip_mask(stripped, image, limits) == stripped
    assert inspect_mask(stripped, image, limits, 32) == inspect_mask(
        encode_image(MASKS[variant], "PNG"), image, limits, 32
    )
