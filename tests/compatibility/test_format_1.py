"""Output directories written by commit c54f23b still work, at another path."""

import base64
import io
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from compatibility.record_classes import FILE_RECORDS, METADATA_RECORDS
from compatibility.snapshot import find_differences
from PIL import Image
from pydantic import TypeAdapter

from pixelrail.serving import Model

SCORE_TOLERANCE = 1e-4  # float32 kernels differ between CPUs
RECORD_QUERY = """
    SELECT string_value FROM {table}Property
    JOIN {table} ON {table}.id = {table}_id JOIN Type ON Type.id = type_id
    WHERE Type.name = ? AND {table}Property.name = 'record'
"""


def read_expected(root, name):
    text = (root / "expected" / f"{name}.json").read_text()
    if name.startswith("predict"):
        return [json.loads(line) for line in text.splitlines()]
    return json.loads(text)


def assert_same_prediction(expected, actual):
    assert actual["scores"] == pytest.approx(expected["scores"], abs=SCORE_TOLERANCE)
    for key in ("labels", "unsure", "version"):
        assert actual[key] == expected[key]


def assert_round_trips(record_class, documents):
    assert documents
    adapter = TypeAdapter(record_class)
    for document in documents:
        dumped = adapter.dump_json(adapter.validate_json(document))
        assert find_differences(json.loads(document), json.loads(dumped)) == []


def decode_mask(content):
    return np.asarray(Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("file_name", FILE_RECORDS)
def test_file_record_round_trips(format_1, file_name):
    documents = [path.read_text() for path in format_1.glob(f"*/out/**/{file_name}")]
    if file_name.endswith(".jsonl"):
        documents = [line for document in documents for line in document.splitlines()]
    assert_round_trips(FILE_RECORDS[file_name], documents)


@pytest.mark.parametrize("type_name", METADATA_RECORDS)
def test_metadata_record_round_trips(format_1, type_name):
    with closing(sqlite3.connect(format_1 / "classify/out/metadata.sqlite")) as database:
        documents = [
            document
            for table in ("Context", "Execution")
            for (document,) in database.execute(RECORD_QUERY.format(table=table), [type_name])
        ]
    assert_round_trips(METADATA_RECORDS[type_name], documents)


def test_predict_matches_recorded_labels(format_1, run_json):
    predictions = run_json(format_1, "predict classify/out classify/unseen")
    recorded = read_expected(format_1, "predict-classify")
    for expected, actual in zip(recorded, predictions, strict=True):
        assert actual["path"] == expected["path"]
        assert_same_prediction(expected, actual)


def test_model_loads_earlier_version(format_1):
    model = Model(format_1 / "classify/out", version=2)
    for expected in read_expected(format_1, "predict-classify-version-2"):
        prediction = model.predict(format_1 / expected["path"])
        assert (prediction.version, list(prediction.labels)) == (2, expected["labels"])
        assert prediction.scores == pytest.approx(expected["scores"], abs=SCORE_TOLERANCE)


def test_model_matches_recorded_masks(format_1):
    model = Model(format_1 / "segment/out")
    for expected in read_expected(format_1, "predict-segment"):
        prediction = model.predict(format_1 / expected["path"])
        expected_mask = decode_mask(base64.b64decode(expected["mask"]))
        assert np.mean(decode_mask(prediction.mask) != expected_mask) < 0.001
        assert prediction.shares == pytest.approx(expected["shares"], abs=0.002)


def test_serve_matches_recorded_labels(format_1, gateway_client):
    for expected in read_expected(format_1, "predict-classify"):
        content = (format_1 / expected["path"]).read_bytes()
        response = gateway_client.post("/v1/predict", content=content).raise_for_status()
        assert_same_prediction(expected, response.json())


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("runs-classify", "runs classify/out"),
        ("runs-segment", "runs segment/out"),
        ("diff", "diff classify/out 1 3"),
        ("lineage", "lineage classify/out"),
    ],
)
def test_history_command_matches_recorded_output(format_1, run_json, name, command):
    output = json.dumps(run_json(format_1, command))
    relocated = json.loads(output.replace(str(format_1), "/tmp/pixelrail-format-1"))
    assert find_differences(read_expected(format_1, name), relocated) == []


@pytest.mark.parametrize(
    ("task", "state", "run_number"),
    [("classify", "refused", 2), ("classify", "held", 4), ("segment", "pushed", 1)],
)
def test_report_renders_stored_run(mutable_format_1, run_json, task, state, run_number):
    root = mutable_format_1
    for path in root.glob("*/out/**/*.html"):
        path.unlink()
    expected = read_expected(root, f"run-{task}-{state}")
    output = run_json(root, f"report {task}/out {run_number}")
    assert (output["run"], output["state"]) == (expected["run"], state)
    page = (root / output["report"]).read_text()
    assert all(text in page for text in (expected["run"], "<svg", *expected["classes"]))


def test_promote_pushes_held_model(mutable_format_1, run_json):
    held_run = read_expected(mutable_format_1, "run-classify-held")["run"]
    release = run_json(mutable_format_1, "promote classify/out")
    assert (release["version"], release["action"], release["run"]) == (4, "promote", held_run)
    model = Model(mutable_format_1 / "classify/out")
    assert model.version == 4
    assert model.predict(mutable_format_1 / "classify/unseen/red/1000.png").labels[0] == "red"


def test_promote_keep_finds_rollback_hold(mutable_format_1, run_json):
    release = run_json(mutable_format_1, "promote classify/out --keep")
    assert (release["version"], release["action"]) == (4, "keep")


def test_tfma_loads_stored_evaluation(format_1):
    import tensorflow_model_analysis as tfma

    directories = list(format_1.glob("*/out/artifacts/Evaluator/evaluation/*"))
    assert len(directories) == 5
    for directory in directories:
        assert tfma.load_eval_result(str(directory)).slicing_metrics


@pytest.mark.slow
def test_run_is_held_by_stored_rollback(mutable_format_1, run_json):
    command = "run classify.yaml --out classify/out --set train.seed=2"
    result = run_json(mutable_format_1, command)
    assert (result["state"], result["version"]) == ("held", 3)
    states = [run["state"] for run in run_json(mutable_format_1, "runs classify/out")]
    assert states == ["pushed", "refused", "pushed", "held", "held"]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "champion_version"), [("classify", 3), ("segment", 1)])
def test_run_is_compared_with_stored_champion(mutable_format_1, run_json, task, champion_version):
    """Exit code 4, a candidate that the gate rejects, is a comparison too."""
    root = mutable_format_1
    pattern = f"{task}/out/artifacts/Evaluator/**/verdict.json"
    stored_paths = set(root.glob(pattern))
    run_json(root, f"run {task}.yaml --out {task}/out --set train.seed=3", exit_codes=(0, 4))
    (verdict_path,) = set(root.glob(pattern)) - stored_paths
    verdict = json.loads(verdict_path.read_text())
    card_path = root / task / f"out/serving/{champion_version}/assets.extra/card.json"
    expected_accuracy = json.loads(card_path.read_text())["metrics"]["accuracy"]
    assert verdict["champion_version"] == champion_version
    # Duplicate detection may select other test images than it did for the champion's own run.
    assert verdict["overall"]["champion"]["accuracy"] == pytest.approx(expected_accuracy, abs=0.05)
