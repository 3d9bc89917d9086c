"""Measure how often a fitted recall or precision target holds on unseen images.

python -m benchmarks.operating_points OUT [--trials 200]

OUT is the output directory of a classifier whose data is still in place. Each trial splits its
served model's features anew, trains a linear head, and fits the thresholds as the Trainer does.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.gate_simulation import RIDGE_PENALTY, TRAINING_FRACTION, load_features
from pixelrail.modules.evaluation.competing_thresholds import compute_logit_offsets
from pixelrail.modules.evaluation.target_rules import check_targets
from pixelrail.modules.tasks.classification.calibration import fit_label_thresholds, fit_temperature
from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.records.operating_points import (
    OperatingTarget,
    TargetResult,
    count_required_sources,
)

HELD_OUT_SIZE = 380  # of `eval` and of `test`: 15% of TrashNet
# By title: the metric, its minimum, and how many classes have the target at once.
CASES = {
    "recall 0.95": ("recall", 0.95, 1),
    "recall 0.9": ("recall", 0.9, 1),
    "recall 0.9, two classes": ("recall", 0.9, 2),
    "precision 0.9": ("precision", 0.9, 1),
}


def train_head(features: np.ndarray, labels: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Return every image's logits from a ridge regression on the `training` indices."""
    features = features - features[training].mean(0)
    features = features / np.linalg.norm(features, axis=1, keepdims=True)
    kernel = features @ features[training].T + 1
    regularized = kernel[training] + RIDGE_PENALTY * np.eye(len(training))
    return kernel @ np.linalg.solve(regularized, np.eye(labels.max() + 1)[labels[training]])


def measure_target(
    name: str, metric: str, minimum: float, labels: np.ndarray, predicted: np.ndarray
) -> TargetResult:
    is_counted = (labels if metric == "recall" else predicted) == int(name)
    value = (labels == predicted)[is_counted].mean() if is_counted.any() else None
    return TargetResult(
        name=name, metric=metric, minimum=minimum, value=value, source_count=is_counted.sum()
    )


def run_trial(features: np.ndarray, labels: np.ndarray, seed: int) -> Iterator[tuple[str, Counter]]:
    generator = np.random.default_rng(seed)
    size = round(TRAINING_FRACTION * len(labels))
    order = generator.permutation(len(labels))
    training, fitting, unseen = np.split(order, [size, size + HELD_OUT_SIZE])
    logits = train_head(features, labels, training)
    logits /= fit_temperature(logits[fitting], labels[fitting])
    classes, sources = list(map(str, range(logits.shape[1]))), list(map(str, fitting))
    for title, (metric, minimum, class_count) in CASES.items():
        eligible = np.flatnonzero(np.bincount(labels[fitting]) >= count_required_sources(minimum))
        names = [classes[index] for index in generator.choice(eligible, class_count, replace=False)]
        targets = dict.fromkeys(names, OperatingTarget(**{f"min_{metric}": minimum}))
        try:
            thresholds = fit_label_thresholds(
                logits[fitting], labels[fitting], sources, classes, targets
            )
        except ModelRejectedError:
            continue
        fitted, default = (logits + compute_logit_offsets(classes, thresholds)), logits
        counts = Counter(fitted=1)
        for key, scores, indices in (
            ("holds on all unseen", fitted, unseen),
            ("holds without thresholds", default, unseen),
            ("holds on test", fitted, unseen[:HELD_OUT_SIZE]),
        ):
            pair = labels[indices], scores[indices].argmax(1)
            results = [measure_target(name, metric, minimum, *pair) for name in names]
            counts[key] = all(result.is_met for result in results)
        counts["refused"] = any(action == "refuse" for action, _ in check_targets(results))
        for key, scores in (("accuracy", fitted), ("accuracy without thresholds", default)):
            counts[key] = (scores.argmax(1) == labels)[unseen].mean()
        yield title, counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--trials", type=int, default=200)
    arguments = parser.parse_args()
    features, labels = load_features(arguments.out)
    totals = defaultdict[str, Counter](Counter)
    for seed in range(arguments.trials):
        for title, counts in run_trial(features, labels, seed):
            totals[title].update(counts)
    for title, counts in totals.items():
        trial_count = counts.pop("fitted")
        rates = ", ".join(f"{key} {count / trial_count:.1%}" for key, count in counts.items())
        print(f"{title}: fitted in {trial_count} of {arguments.trials} trials; {rates}")


if __name__ == "__main__":
    main()
