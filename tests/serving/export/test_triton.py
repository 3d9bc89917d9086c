import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import np_to_triton_dtype

from pixelrail.serving import Model


class TritonError(Exception):
    INVALID_ARG = "invalid argument"


MOCK_BACKEND = SimpleNamespace(
    get_input_tensor_by_name=lambda request, name: SimpleNamespace(as_numpy=lambda: request[name]),
    Tensor=lambda name, array: (name, array),
    InferenceResponse=lambda tensors=(), error=None: error or dict(tensors),
    TritonError=TritonError,
)


@pytest.fixture(
    scope="module", params=["classify", "segment", pytest.param("detect", marks=pytest.mark.slow)]
)
def exported(request, cli, get_trained_run, tmp_path_factory):
    """A repository, two image files, and the outputs that the output directory gives for them."""
    run, repository = get_trained_run(request.param), tmp_path_factory.mktemp("repository")
    cli("export", run.out, "--format", "triton", "-o", repository)
    files = [path.read_bytes() for path in sorted(run.data.rglob("*.jpg"))[:2]]
    # The export serves the fastest ONNX variant, which depends on the CPU.
    passed = Model(run.out).card.list_passed_variants()
    variant = next(name for name in passed if name.startswith("onnx"))
    predictions = Model(run.out, variant=variant).predict(files)
    return repository, files, [prediction.to_outputs() for prediction in predictions]


def assert_outputs_match(outputs, expected_rows):
    assert len(expected_rows) == 2
    for index, row in enumerate(expected_rows):
        for name, expected in row.items():
            actual = outputs[name][index]
            if name == "labels":
                assert list(actual) == list(expected)
            else:
                assert actual == (expected if name == "mask" else pytest.approx(expected, abs=1e-4))


def test_triton_model_returns_outputs_that_config_declares(exported, monkeypatch):
    repository, files, expected_rows = exported
    text = (repository / "pixelrail/config.pbtxt").read_text()
    config = text_format.Parse(text, model_config_pb2.ModelConfig())
    (image,), (version,) = config.input, config.version_policy.specific.versions
    assert (image.name, image.data_type) == ("image", model_config_pb2.TYPE_STRING)
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", MOCK_BACKEND)
    script = repository / f"pixelrail/{version}/model.py"
    spec = importlib.util.spec_from_file_location("model", script)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    model = module.TritonPythonModel()
    config_json = json_format.MessageToJson(config, preserving_proto_field_name=True)
    model.initialize({"model_config": config_json})
    requests = [{"image": np.array(batch, object)} for batch in ([b"text"], [], files)]
    invalid, empty, outputs = model.execute(requests)
    assert "Image 0: " in str(invalid) and "empty" in str(empty)
    assert_outputs_match(outputs, expected_rows)
    assert list(outputs) == [output.name for output in config.output]
    for output in config.output:
        tensor = outputs[output.name]
        datatype = np_to_triton_dtype(tensor.dtype).replace("BYTES", "STRING")
        assert model_config_pb2.DataType.Name(output.data_type) == f"TYPE_{datatype}"
        assert list(output.dims) == [-1, *tensor.shape[1:]]


def test_export_keeps_edited_triton_config(cli, classification_run, tmp_path):
    (config := tmp_path / "pixelrail/config.pbtxt").parent.mkdir()
    config.write_text("# edited")
    arguments = "export", classification_run.out, "--format", "triton", "-o", tmp_path
    assert cli(*arguments, check=False).returncode == 2
    assert list(config.parent.iterdir()) == [config] and config.read_text() == "# edited"
