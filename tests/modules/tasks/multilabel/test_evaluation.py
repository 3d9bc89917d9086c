import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score

from pixelrail.modules.evaluation.label_ranking import LabelScoresResult
from pixelrail.modules.tasks.multilabel import TASK

CLASSES = np.array(["a", "b", "c"])
GENERATOR = np.random.default_rng(0)
TARGETS = GENERATOR.random((80, 3)) < [0.5, 0.3, 0.1]
NOISE = GENERATOR.random((80, 3))


def compute_scores(probabilities):
    accumulator = TASK.evaluation.create_accumulator()
    for index, (row, target) in enumerate(zip(probabilities, TARGETS, strict=True)):
        labels, predicted = (frozenset(CLASSES[mask].tolist()) for mask in (target, row >= 0.5))
        scores = dict(zip(CLASSES.tolist(), row, strict=True))
        accumulator.add(LabelScoresResult(str(index), labels, scores, predicted))
    return accumulator.compute_scores()


def test_get_metrics_matches_scikit_learn():
    probabilities = 0.7 * NOISE + 0.3 * TARGETS
    scores = compute_scores(probabilities)
    expected = {"map": average_precision_score(TARGETS, probabilities)} | {
        f"{mean}_f1": f1_score(TARGETS, probabilities >= 0.5, average=mean)
        for mean in ("macro", "micro")
    }
    assert TASK.evaluation.get_metrics(scores) == pytest.approx(expected)
    assert TASK.evaluation.check_against_chance(scores) is None


@pytest.mark.parametrize("probabilities", [NOISE, np.full((80, 3), 0.9)])
def test_check_against_chance_rejects_uninformative_scores(probabilities):
    reason = TASK.evaluation.check_against_chance(compute_scores(probabilities))
    assert "not significantly above chance" in reason
