import json

import numpy as np
from review_inputs import draw_features, make_card, make_record

from pixelrail.modules.tasks.multilabel.review import REVIEW

CLASSES = ("sea", "sunset", "trees")


def test_inspect_features_finds_missing_and_extra_labels():
    targets = np.random.default_rng(1).random((400, 3)) < (0.5, 0.3, 0.1)
    targets[:2] = [[1, 0, 1], [0, 0, 0]]
    features = draw_features(targets, noise=1)
    targets[:2] = [[1, 0, 0], [0, 1, 0]]
    labels = (json.dumps(np.array(CLASSES)[row].tolist()) for row in targets)
    images = [make_record(index, label) for index, label in enumerate(labels)]
    issues = sorted(REVIEW.inspect_features(images, features, CLASSES), key=lambda i: -i.score)
    assert {(int(issue.id, 16), issue.kind, issue.suggested) for issue in issues[:2]} == {
        (0, "missing_label", "add trees"),
        (1, "extra_label", "remove sunset"),
    }


def test_compute_uncertainty_is_highest_at_the_threshold():
    card = make_card("multilabel", CLASSES)
    scores = [[score, 0, 1] for score in (0.01, 0.3, 0.5, 0.99)]
    values = [REVIEW.compute_uncertainty({"probabilities": each}, card) for each in scores]
    assert np.argsort(values).tolist()[-2:] == [2, 1]
