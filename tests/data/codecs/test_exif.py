import pytest
from PIL import Image

from pixelrail.data.codecs.exif import read_orientation


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_orientation_supports_both_byte_orders(byte_order, orientation):
    tags = Image.Exif()
    tags.endian = byte_order
    tags.update({0x010F: "A maker", 0x0112: orientation})
    assert read_orientation(tags.tobytes()) == orientation
