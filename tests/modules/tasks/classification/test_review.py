import numpy as np
from review_inputs import draw_features, make_record

from pixelrail.modules.tasks.classification.review import REVIEW

CLASSES = ("a", "b", "c", "d", "rare")


def test_inspect_features_ranks_swapped_labels_first_and_skips_tiny_class():
    true_labels = np.append(np.arange(299) % 4, 4)
    labels = np.where(np.arange(300) < 15, (true_labels + 1) % 4, true_labels)
    images = [make_record(index, CLASSES[label]) for index, label in enumerate(labels)]
    issues = REVIEW.inspect_features(images, draw_features(np.eye(5)[true_labels]), CLASSES)
    ranked = sorted(issues, key=lambda issue: -issue.score)
    expected = {images[index].id: CLASSES[true_labels[index]] for index in range(15)}
    assert {issue.id: issue.suggested for issue in ranked[:15]} == expected
    assert images[-1].id not in {issue.id for issue in ranked}
