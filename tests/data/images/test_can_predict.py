import io
from types import SimpleNamespace

import pytest
from PIL import Image

from pixelrail.data.images.decoding import can_predict
from pixelrail.data.images.validation import validate_image
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.records.preprocessing import PreprocessingSpec


@pytest.mark.parametrize("color_managed", [False, True])
def test_can_predict_requires_model_that_applies_xmp_orientation(color_managed):
    file = io.BytesIO()
    Image.new("RGB", (60, 40)).save(file, "JPEG", xmp=b'<rdf:Description tiff:Orientation="6"/>')
    content = validate_image(file.getvalue(), Limits()).content
    spec = PreprocessingSpec(color_managed=color_managed)
    assert (
        can_predict(content, SimpleNamespace(limits=Limits(), preprocessing=spec)) == color_managed
    )
