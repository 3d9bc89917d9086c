import numpy as np
import pytest
from color_files import draw_blocks, encode_tiff
from hypothesis import given, settings
from hypothesis import strategies as st
from image_datasets import make_config, write_files

from pixelrail.data.audit.auditor import audit_data
from pixelrail.data.codecs.raster import Raster
from pixelrail.data.images.value_range import fit_value_range, measure_sample_range
from pixelrail.modules.tasks.registry import list_target_formats


def test_measure_sample_range_skips_nodata_and_hot_pixels_but_not_defects():
    samples = np.full((32, 32, 1), 25, np.float32)
    samples[:4], samples[4:8], samples[8:12], samples[12:16] = np.nan, -9999, 500, -3.4e38
    samples[20, 3], samples[20, 9] = 4000, -200
    samples[24:26, 3:5], samples[24:26, 9:11] = 100, 5
    assert measure_sample_range(Raster(samples, "minisblack", 32, nodata=500)) == (5, 100)


@pytest.mark.parametrize(
    ("sample_ranges", "expected"),
    [
        ([(300, 41_000), (9000, 60_000)], (0, 65535)),
        ([(16, 4080)], (0, 4095)),
        ([(0.1, 0.7)], (0, 1)),
        ([(22, 28)] * 99 + [(22, 45)], (20, 48)),
        ([(16, 4080)] * 99 + [(16, 65000)], (0, 4095)),
    ],
)
def test_fit_value_range_keeps_natural_ranges_and_rare_defects(sample_ranges, expected):
    assert fit_value_range(sample_ranges) == expected


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(-1e9, 1e9, width=32), st.floats(-1e9, 1e9, width=32))
def test_fit_value_range_covers_samples_without_flattening_them(first, second):
    minimum, maximum = sorted((first, second))
    low, high = fit_value_range([(minimum, maximum)])
    assert low <= minimum <= maximum <= high and low < high
    assert minimum == maximum or maximum - minimum >= (high - low) / 3.01


def test_audit_fits_value_range_on_train_only(tmp_path):
    files = {
        f"{split}/{seed % 2}/{seed}.tif": encode_tiff(
            draw_blocks(seed + offset)[..., 0] * np.float32(scale) + 20
        )
        for split, offset, scale in (("train", 0, 0.04), ("val", 50, 0.04), ("test", 99, 3))
        for seed in range(10)
    }
    data = write_files(tmp_path, files)
    assert audit_data(make_config(data), list_target_formats()).audit.value_range == (18, 32)
    audit = audit_data(
        make_config(data, data={"value_range": [0, 900]}), list_target_formats()
    ).audit
    (narrow,) = (finding.files for finding in audit.findings if finding.kind == "narrow_range")
    assert (audit.value_range, len(narrow)) == ((0, 900), 20)
