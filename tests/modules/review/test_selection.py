import numpy as np
from review_inputs import draw_features

from pixelrail.modules.review.selection import select_images

CLUSTERS = np.arange(200) % 10
FEATURES = draw_features(np.eye(10)[CLUSTERS], noise=0.5)


def test_select_images_takes_one_image_of_each_uncertain_cluster():
    uncertainties = np.where(CLUSTERS < 4, 0.9 - 0.05 * CLUSTERS, 0.02)
    assert sorted(CLUSTERS[select_images(FEATURES, uncertainties, FEATURES[:0], 4)]) == [0, 1, 2, 3]


def test_select_images_avoids_clusters_that_are_labeled():
    labeled = FEATURES[100:][CLUSTERS[100:] < 7]
    assert sorted(CLUSTERS[select_images(FEATURES[:100], np.ones(100), labeled, 3)]) == [7, 8, 9]


def test_select_images_looks_past_many_copies_of_one_scene():
    features = np.concatenate([np.repeat(FEATURES[:1], 900, 0), FEATURES])
    selected = select_images(features, np.linspace(1, 0.9, 1100), features[:0], 10)
    assert sum(index <= 900 for index in selected) <= 1


def test_select_images_returns_each_image_once_if_count_exceeds_pool():
    features = np.concatenate([FEATURES[:130], FEATURES[:2]])
    assert sorted(select_images(features, np.zeros(132), features[:0], 500)) == list(range(132))
