"""The `out_of_distribution` output of a trained classifier, in each runtime and format."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from pixelrail.serving import Model
from pixelrail.serving.output_tensors import stack_outputs
from pixelrail.serving.predictions import Prediction


@pytest.fixture(scope="module")
def noise_file():
    pixels, file = np.random.default_rng(0).integers(256, size=(32, 32, 3)), io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).resize((160, 160)).save(file, "PNG")
    return file.getvalue()


@pytest.mark.slow
def test_variants_flag_noise_and_not_the_training_domain(classification_run, images, noise_file):
    for variant in ("float32", "onnx-float32"):
        noise, *known = Model(classification_run.out, variant=variant).predict(
            [noise_file, *images[:16]]
        )
        assert noise.out_of_distribution is True and "(out of distribution)" in noise.format_text()
        assert sum(each.out_of_distribution for each in known) <= 1


def test_gateway_returns_and_counts_the_flag(gateway, noise_file):
    count = gateway.read_metric("pixelrail_out_of_distribution_total")
    assert gateway.predict(noise_file).json()["out_of_distribution"] is True
    assert gateway.read_metric("pixelrail_out_of_distribution_total") == count + 1


def test_model_without_the_output_reports_null(model, images):
    outputs = model.predict(images[0]).to_outputs() | {"pixels": np.zeros(1)}
    del outputs["out_of_distribution"]
    prediction = Prediction.from_outputs(outputs, 1, model.card, (1, 1))
    summary = json.loads(prediction.to_summary().model_dump_json(exclude_defaults=True))
    assert prediction.out_of_distribution is summary["out_of_distribution"] is None
    assert prediction.to_row()["out_of_distribution"] is None
    assert "out_of_distribution" not in stack_outputs([prediction])
