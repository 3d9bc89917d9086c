import numpy as np
from PIL import Image
from review_inputs import make_card, make_record

from pixelrail.modules.review.task_review import PredictedImage
from pixelrail.modules.tasks.anomaly.review import REVIEW

CARD = make_card("anomaly", ("good", "anomalous"))


def inspect_image(label, peak):
    distances = np.full((8, 8), 0.4, np.float32)
    distances[:2, :2] = peak
    return REVIEW.inspect_image(
        PredictedImage(make_record(0, label), (64, 64), [(distances, 0)]), CARD
    )


def test_inspect_image_lists_only_defects_that_are_labeled_good():
    assert not inspect_image("good", 0.5) and not inspect_image("anomalous", 3)
    assert inspect_image("good", 3).score > inspect_image("good", 1.5).score > 0.5


def test_render_issue_tints_the_defect_beside_the_image():
    pixels = np.asarray(
        REVIEW.render_issue(Image.new("RGB", (64, 64)), {}, inspect_image("good", 3), CARD)
    )
    assert pixels[4, 68].any() and not pixels[:, :64].any() and not pixels[60, 124].any()
