"""A trained multi-label model, through the commands and runtimes that users call."""

import csv
import json

import pytest

from pixelrail.serving import Model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(get_trained_run):
    return get_trained_run("multilabel")


def predict_json(cli, run, *options):
    output = cli("predict", run.out, run.data / "labels.csv", "--json", *options).stdout
    return list(map(json.loads, output.splitlines()))


def test_predict_lists_the_labels_above_their_thresholds(cli, run):
    thresholds = Model(run.out).card.thresholds
    with open(run.data / "labels.csv", newline="") as file:
        expected = [set(filter(None, row["labels"].split(";"))) for row in csv.DictReader(file)]
    predictions = predict_json(cli, run)
    for prediction in predictions:
        scores = prediction["probabilities"]
        assert set(prediction["labels"]) == {n for n in scores if scores[n] >= thresholds[n]}
    matches = [set(p["labels"]) == each for p, each in zip(predictions, expected, strict=True)]
    assert sum(matches) > 0.8 * len(matches)


def test_predict_threshold_replaces_fitted_thresholds(cli, run):
    for prediction in predict_json(cli, run, "--threshold", 0.02):
        scores = prediction["probabilities"]
        assert set(prediction["labels"]) == {name for name in scores if scores[name] >= 0.02}


def test_evaluate_scores_manifest_with_negatives(cli, run):
    result = json.loads(cli("evaluate", run.out, run.data, "--json").stdout)
    assert (result["photos"], result["skipped"]) == (160, [])
    assert result["metrics"]["map"] > 0.9
