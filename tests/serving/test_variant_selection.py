import base64
import json
import shutil

import numpy as np
import pytest
from upath import UPath

from pixelrail.schema.errors import ModelRejectedError, UsageError
from pixelrail.schema.records.model_card import GRAPH_FILE, ONNX_FILES, ModelCard, VariantCard
from pixelrail.serving import Model, probe_checks
from pixelrail.serving.model_version import ModelVersion
from pixelrail.serving.variant_selection import list_candidates


@pytest.fixture
def foreign_model(exported_model, edit_json, monkeypatch, tmp_path):
    """Gated on another CPU. Its fastest variant, named int8, is a copy of the float32 one."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.copy(exported_model / "model.onnx", exported_model / "int8.onnx")
    with edit_json(exported_model / "card.json") as card:
        gated = card["variants"]["onnx-float32"]
        card["variants"]["onnx-int8"] = gated | {"latency_ms": 0.01, "runtime": "other"}
    with edit_json(exported_model / "probes.json") as probes:
        probes["variants"]["onnx-int8"] = probes["variants"]["onnx-float32"]
    return exported_model


@pytest.fixture
def mismatched_model(foreign_model, edit_json):
    """The first run caches a verdict, which the edit of the probes must invalidate."""
    assert Model(foreign_model).variant == "onnx-int8"
    with edit_json(foreign_model / "probes.json") as probes:
        for prediction in probes["variants"]["onnx-int8"]["predictions"]:
            features = 2 * np.frombuffer(base64.b64decode(prediction["features"] or ""), "<f4")
            prediction["features"] = base64.b64encode(features.tobytes()).decode() or None
    return foreign_model


@pytest.mark.parametrize(
    ("latencies", "image_count", "expected"),
    [
        ({"float32": 30, "onnx-float32": 20, "onnx-int8": 10}, np.inf, "onnx-int8"),
        ({"float32": 30, "onnx-float32": 20, "onnx-int8": None}, np.inf, "onnx-float32"),
        ({"float32": 5, "onnx-float32": 20}, 10_000, "float32"),
        ({"float32": 5, "onnx-float32": 20}, 1, "onnx-float32"),
    ],
)
def test_list_candidates_starts_with_fastest_passed_variant(
    tmp_path, latencies, image_count, expected
):
    for name in (GRAPH_FILE, *ONNX_FILES.values()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    variants = {
        name: VariantCard(passed=bool(latency), latency_ms=latency or 1)
        for name, latency in latencies.items()
    }
    version = ModelVersion(1, UPath(tmp_path), ModelCard.model_construct(variants=variants))
    assert list_candidates(version, None, image_count)[0] == expected


def test_model_checks_probes_once_per_machine(foreign_model, monkeypatch):
    assert Model(foreign_model).variant == "onnx-int8"
    monkeypatch.setattr(probe_checks, "find_probe_mismatch", lambda *_: "checked again")
    assert Model(foreign_model).variant == "onnx-int8"
    monkeypatch.setattr(probe_checks, "get_runtime_fingerprint", lambda: "upgraded")
    with pytest.raises(ModelRejectedError, match="checked again"):
        Model(foreign_model)


def test_model_loads_with_unwritable_cache(foreign_model, tmp_path):
    (tmp_path / "cache").touch()
    assert Model(foreign_model).variant == "onnx-int8"


def test_model_falls_back_on_probe_mismatch_unless_forced(mismatched_model, caplog):
    assert Model(mismatched_model).variant == "onnx-float32"
    assert "cannot use onnx-int8: its features" in caplog.text
    with pytest.raises(ModelRejectedError, match="cannot use onnx-int8"):
        Model(mismatched_model, variant="onnx-int8")


def test_commands_report_fallback(mismatched_model, cli, start_gateway, images):
    assert "Falling back to onnx-float32" in cli("predict", mismatched_model, images[0]).stderr
    with start_gateway(mismatched_model) as server:
        assert server.http.get("/v1/about").json()["variant"] == "onnx-float32"
        assert "Falling back to onnx-float32" in server.log.read_text()


def test_model_falls_back_on_corrupt_file(foreign_model):
    (foreign_model / "int8.onnx").write_bytes(b"truncated")
    assert Model(foreign_model).variant == "onnx-float32"


def test_model_rejects_forced_variant_that_failed_the_gate(foreign_model, edit_json):
    with edit_json(foreign_model / "card.json") as card:
        card["variants"]["onnx-int8"]["passed"] = False
    with pytest.raises(UsageError, match="no variant onnx-int8 that passed the gate"):
        Model(foreign_model, variant="onnx-int8")


def test_predict_accepts_every_kind_of_model_path(cli, classification_run, exported_model, images):
    version = classification_run.out / "serving/1"
    outputs = [
        json.loads(cli("predict", path, images[0], "--json", "--variant=onnx-float32").stdout)
        for path in (classification_run.out, version, exported_model, exported_model / "model.onnx")
    ]
    assert outputs == outputs[:1] * 4 and outputs[0]["version"] == 1


def test_model_rejects_incomplete_export_and_other_version_number(exported_model):
    with pytest.raises(UsageError, match="is version 1, not 2"):
        Model(exported_model, 2)
    (exported_model / "card.json").unlink()
    with pytest.raises(UsageError, match=r"card\.json is missing"):
        Model(exported_model / "model.onnx")
