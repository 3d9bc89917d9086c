"""`export` converts the versions of the first release, which have no ONNX variant."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from upath import UPath

from pixelrail.serving import Model
from pixelrail.serving.export.exporter import export_version
from pixelrail.serving.model_source import ModelSource


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classify", "segment"])
def test_export_converts_version_without_changing_it(format_1, task, tmp_path):
    out = format_1 / task / "out"
    before = read_tree(out / "serving")
    result = export_version(ModelSource.from_path(out).get_version(), "onnx", UPath(tmp_path))
    assert read_tree(out / "serving") == before
    assert result.card.value is None  # not scored on `test`
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["model.onnx"]
    model = Model(tmp_path)
    assert model.variant == "onnx-float32" and "onnx-int8" not in model.card.list_passed_variants()
    lines = (format_1 / f"expected/predict-{task}.json").read_text().splitlines()
    assert lines
    for expected in map(json.loads, lines):
        actual = model.predict(format_1 / expected["path"])
        assert actual.version == expected["version"]
        if task == "classify":
            assert list(actual.labels) == expected["labels"]
            assert actual.scores == pytest.approx(expected["scores"], abs=0.01)
        else:
            files = actual.mask, base64.b64decode(expected["mask"])
            assert np.equal(*(np.asarray(Image.open(io.BytesIO(f))) for f in files)).mean() > 0.99
