import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from upath import UPath

from pixelrail.schema.errors import ModelRejectedError, UsageError
from pixelrail.serving import Model
from pixelrail.serving.export import onnx_model
from pixelrail.serving.export.exporter import export_version
from pixelrail.serving.model_source import ModelSource

GUIDE = Path(__file__).parents[3] / "docs" / "export.md"
INT8_SUFFIX = b"\x32\x04int8"  # sets ModelProto.doc_string, so that the two files differ


def export_onnx(model_path, directory, variant=None):
    version = ModelSource.from_path(model_path).get_version()
    return export_version(version, "onnx", UPath(directory), variant)


@pytest.fixture
def add_int8(classification_run, copy_output, edit_json):
    """Return the assets of a copy that also has an int8 variant. ResNet has no real one."""

    def add_variant(**fields):
        assets = copy_output(classification_run) / "serving/1/assets.extra"
        content = (assets / "onnx/float32.onnx").read_bytes()
        (assets / "onnx/int8.onnx").write_bytes(content + INT8_SUFFIX)
        for name, changes in (("card.json", {"latency_ms": 0.1} | fields), ("probes.json", {})):
            with edit_json(assets / name) as record:
                record["variants"]["onnx-int8"] = record["variants"]["onnx-float32"] | changes
        return assets

    return add_variant


@pytest.mark.parametrize("variant", [None, "onnx-int8"])
def test_export_keeps_fastest_variant_with_either_primary(add_int8, tmp_path, variant):
    export_onnx(add_int8().parent, tmp_path, variant)
    files = {path.name: path.read_bytes().endswith(INT8_SUFFIX) for path in tmp_path.glob("*.onnx")}
    other_name = "float32.onnx" if variant else "int8.onnx"
    assert files == {"model.onnx": bool(variant), other_name: not variant}
    assert Model(tmp_path).variant == "onnx-int8"
    export_onnx(tmp_path, tmp_path / "again")
    assert (tmp_path / "again/int8.onnx").read_bytes().endswith(INT8_SUFFIX)


def test_export_omits_variant_that_failed(add_int8, tmp_path):
    version_path = add_int8(passed=False, reason="It lost accuracy.").parent
    with pytest.raises(ModelRejectedError, match=r"lost accuracy\. Pass --variant onnx-float32"):
        export_onnx(version_path, tmp_path / "model", "onnx-int8")
    assert not (tmp_path / "model").exists()
    export_onnx(version_path, tmp_path)
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["model.onnx"]


@pytest.mark.parametrize("name", [".", "serving", "serving/1", "serving/1/onnx", "serving/2"])
def test_export_rejects_directory_of_stored_versions(classification_run, copy_output, name):
    out = copy_output(classification_run)
    with pytest.raises(UsageError, match="stored versions"):
        export_onnx(out, out / name)


def test_export_rejects_model_that_was_not_pushed(classification_run, tmp_path):
    candidate = next(classification_run.out.glob("artifacts/Trainer/model/*/Format-Serving"))
    with pytest.raises(UsageError, match="has not been pushed"):
        export_onnx(candidate, tmp_path)


def test_export_names_remedy_when_converter_is_missing(
    classification_run, copy_output, edit_json, tmp_path, monkeypatch
):
    out = copy_output(classification_run)
    with edit_json(out / "serving/1/assets.extra/card.json") as card:
        del card["variants"]
    monkeypatch.setattr(onnx_model, "CONVERSION_MODULES", ("absent_converter",))
    with pytest.raises(UsageError, match="pixelrail setup"):
        export_onnx(out, tmp_path)


def test_export_command_writes_model_for_other_commands(
    cli, segmentation_run, mask_images, tmp_path
):
    cli("export", segmentation_run.out, "--format", "onnx", "-o", tmp_path)
    expected, actual = (
        cli("predict", path, mask_images[0], "--variant", "onnx-float32", "--json").stdout
        for path in (segmentation_run.out, tmp_path)
    )
    assert json.loads(actual) == json.loads(expected)
    assert "rift" in cli("drift", tmp_path, *mask_images[:20]).stdout


def test_documented_example_matches_model(classification_run, model, images, tmp_path):
    export_onnx(classification_run.out, tmp_path / "exported")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(images[0]).convert("RGB").save(content := io.BytesIO(), "JPEG", exif=exif)
    (tmp_path / "image.jpg").write_bytes(content.getvalue())
    (example,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    output = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    expected, (label, score) = model.predict(content.getvalue()), output.split()
    assert label == expected.labels[0]
    assert float(score) == pytest.approx(expected.scores[0], abs=0.03)
