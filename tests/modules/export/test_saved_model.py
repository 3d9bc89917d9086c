import pytest
import tensorflow as tf
from upath import UPath

from pixelrail.modules.export import saved_model
from pixelrail.modules.networks.models import CustomNetwork
from pixelrail.modules.tasks.model import Calibration, create_task_model
from pixelrail.schema.records.dataset import Audit
from pixelrail.schema.records.model_card import ModelCard

CUSTOM_MODEL = """
import keras
def build(shape, class_count):
    return keras.Sequential([keras.Input(shape), keras.layers.Conv2D(class_count, 1)])
"""


@pytest.mark.slow
def test_export_saved_model_names_mask_for_tf_serving_rest(segmentation_run, tmp_path, monkeypatch):
    out = UPath(segmentation_run.out)
    audit = Audit.read(min(out.glob("artifacts/Transform/audit/*/audit.json")))
    task = create_task_model(audit, ModelCard.from_saved_model(out / "serving/1").preprocessing)
    (tmp_path / "own.py").write_text(CUSTOM_MODEL)
    network = CustomNetwork(task, f"{tmp_path}/own.py:build")
    graph, path = min(out.glob("artifacts/Transform/transform_graph/*")), str(tmp_path / "model")
    monkeypatch.setattr(saved_model, "write_onnx_files", lambda *arguments: None)
    saved_model.export_saved_model(network, task, Calibration(), str(graph), path)

    model = tf.saved_model.load(path)
    image = tf.constant([min((segmentation_run.data / "images").iterdir()).read_bytes()])
    default, rest = (model.signatures[f"serving_{n}"](image=image) for n in ("default", "rest"))
    assert set(default) ^ set(rest) == {"mask", "mask_bytes"}
    assert rest["mask_bytes"][0].numpy() == default["mask"][0].numpy()
    assert rest["mask_bytes"][0].numpy().startswith(b"\x89PNG")
