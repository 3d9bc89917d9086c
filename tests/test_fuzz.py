import io
import itertools
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile

from pixelrail.data.images.validation import validate_image
from pixelrail.data.masks.tiff import read_tiff_mask
from pixelrail.data.rasters.segments import SegmentReader
from pixelrail.data.rasters.windows import Window
from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.errors import InvalidImageError, InvalidMaskError

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[1])
    from benchmarks import fuzz


@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_fuzz_inputs_raise_only_expected_errors(tmp_path, target):
    samples = list(itertools.islice(fuzz.generate_inputs(target, seed=0), 28))
    assert samples == list(itertools.islice(fuzz.generate_inputs(target, seed=0), 28))
    for sample in samples:
        fuzz.run_input(target, sample, tmp_path / "input")


@pytest.mark.parametrize(
    ("dtype", "options", "tag_name", "count", "message"),
    [
        (np.uint8, {"colormap": np.zeros((3, 256), np.uint16)}, "ColorMap", 700, "ColorMap"),
        (np.float32, {}, "PhotometricInterpretation", 0, "float samples"),
    ],
)
def test_validate_image_rejects_tiff_tag_with_wrong_count(dtype, options, tag_name, count, message):
    tifffile.imwrite(file := io.BytesIO(), np.ones((4, 4), dtype), byteorder="<", **options)
    offset = tifffile.TiffFile(io.BytesIO(file.getvalue())).pages.first.tags[tag_name].offset
    struct.pack_into("<I", file.getbuffer(), offset + 4, count)
    with pytest.raises(InvalidImageError, match=message):
        validate_image(file.getvalue(), fuzz.LIMITS)


def test_open_source_escapes_lone_surrogate_in_image_name(tmp_path):
    task = {"image": "\ud800", "annotation_id": 1, "annotator": 1, "choice": "cat"}
    task["label"] = [{"points": [[2, 2], [20, 0], [9, 18]], "polygonlabels": ["cat"]}]
    (tmp_path / "a.png").write_bytes(fuzz.fuzz_samples.IMAGE)
    (tmp_path / "a.json").write_text(json.dumps([task]))
    source = open_source(load_config(tmp_path, ["task=segment"]), list_target_formats())
    assert r"\ud800" in [row.name for row in source.read_rows()]


def test_read_tiff_mask_rejects_incomplete_color_map():
    colormap = np.zeros((3, 256), np.uint16)
    tifffile.imwrite(file := io.BytesIO(), np.ones((4, 4), "u1"), byteorder="<", colormap=colormap)
    offset = tifffile.TiffFile(io.BytesIO(file.getvalue())).pages.first.tags["ColorMap"].offset
    struct.pack_into("<I", file.getbuffer(), offset + 4, 700)
    with pytest.raises(InvalidMaskError, match="ColorMap"):
        read_tiff_mask(file.getvalue(), fuzz.LIMITS)


@pytest.mark.parametrize("is_mask", [True, False])
def test_tiff_readers_reject_oversized_jpeg_segment(is_mask):
    tifffile.imwrite(file := io.BytesIO(), np.ones((16, 16, 3), "u1"), compression="jpeg")
    struct.pack_into(">HH", file.getbuffer(), file.getvalue().index(b"\xff\xc0") + 5, 3000, 3000)
    with pytest.raises(InvalidImageError, match="declares 3000x3000"):
        if is_mask:
            read_tiff_mask(file.getvalue(), fuzz.LIMITS)
        else:
            pages = tifffile.TiffFile(io.BytesIO(file.getvalue())).pages
            SegmentReader([pages.first]).read_samples(Window(0, 0, 4, 4))
