import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

from pixelrail.schema.errors import UnsupportedFormatError, UsageError
from pixelrail.serving import Model


def test_stream_matches_saved_model_in_input_order(model, images, saved_model_predict, tolerance):
    results = list(model.stream(images[:40]))
    assert [result.path for result in results] == list(map(str, images[:40]))
    for path, result in list(zip(images, results, strict=False))[::4]:
        expected = saved_model_predict(path.read_bytes())["probabilities"]
        assert result.prediction.probabilities == pytest.approx(expected, abs=tolerance)
        assert result.prediction.version == 1


def test_stream_isolates_invalid_images(model, images, tmp_path):
    valid = images[0].read_bytes()
    results = list(model.stream([valid, b"text", valid[:400], tmp_path / "absent.jpg", valid]))
    assert [result.error is None for result in results] == [True, False, False, False, True]
    assert "no such file" in results[3].error


def test_predict_raises_for_invalid_image(model):
    with pytest.raises(UnsupportedFormatError, match="not an image"):
        model.predict(b"text")


def test_stream_searches_directory_and_matches_across_formats(model, images, tmp_path, tolerance):
    (tmp_path / "set [1]").mkdir()
    for name in ("a.png", "set [1]/b.bmp", "set [1]/c.tiff"):
        Image.open(images[0]).save(tmp_path / name)
    (tmp_path / ".DS_Store").write_text("junk")
    first, *others = (result.prediction.probabilities for result in model.stream(tmp_path))
    assert len(others) == 2 and np.allclose(others, first, atol=tolerance)


def test_stream_bounds_read_ahead_on_infinite_input(model, images):
    counter = itertools.count()
    stream = model.stream(images[0] for _ in counter)
    assert all(result.prediction for result in itertools.islice(stream, 3))
    stream.close()
    assert next(counter) <= 100


def test_model_rejects_missing_version(classification_run, copy_output):
    out = copy_output(classification_run)
    with pytest.raises(UsageError, match=r"no version 7\. Available: 1"):
        Model(out, version=7)
    shutil.rmtree(out / "serving/1")
    with pytest.raises(UsageError, match="no pushed model"):
        Model(out)
