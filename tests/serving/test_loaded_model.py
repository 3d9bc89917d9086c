import json

from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.serving.loaded_model import LoadedModel
from pixelrail.serving.model_version import ModelVersion


def test_loaded_model_warns_of_other_tensorflow_version(classification_run, copy_output):
    out = copy_output(classification_run)
    path = out / "serving/1/assets.extra/card.json"
    card = json.loads(path.read_text())
    card["libraries"]["tensorflow"] = "2.0.0"
    path.write_text(json.dumps(card))
    version = ModelVersion.from_number(OutputDirectory.from_path(out))
    assert "gated on TensorFlow 2.0.0" in " ".join(LoadedModel(version, "float32").warnings)
    assert not LoadedModel(version, "onnx-float32").warnings
