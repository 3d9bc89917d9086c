"""Simulated detectors on generated boxes, and the gate's verdict on them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pixelrail.modules.evaluation.baseline import Baseline
from pixelrail.modules.evaluation.comparison import PairedAccumulator, PairedResult
from pixelrail.modules.evaluation.gate import evaluate_gate
from pixelrail.modules.tasks.detection.evaluation import DetectionEvaluation
from pixelrail.modules.tasks.detection.matching import BoxResult, LabeledBoxes
from pixelrail.schema.config.sections import Config, DataConfig
from pixelrail.schema.records.evaluation import Comparison, Verdict

CLASSES = ("bolt", "nut", "washer")
CLASS_NAMES = dict(zip(CLASSES, CLASSES, strict=True))
CLASS_FREQUENCIES = (0.6, 0.3, 0.1)
SERVED_SCORE = 0.5


@dataclass(frozen=True)
class Detector:
    """Its errors are independent of any other detector's."""

    recall: float = 0.9
    jitter: float = 0.012  # the standard deviation of each coordinate
    lost_class: str | None = None
    noise_count: int = 3  # random boxes per image
    sizes: tuple[float, float] = (0.1, 0.3)  # of a side of those, and of the objects

    def predict_scenes(
        self, generator: np.random.Generator, scenes: Sequence[LabeledBoxes]
    ) -> Iterator[BoxResult]:
        for index, truth in enumerate(scenes):
            is_found = generator.random(len(truth.labels)) < self.recall
            found = truth.select_rows(is_found & (truth.labels != self.lost_class))
            noise = draw_boxes(generator, self.noise_count, self.sizes)
            corners = found.corners + generator.normal(0, self.jitter, found.corners.shape)
            detections = LabeledBoxes(
                np.vstack([corners, noise.corners]), np.append(found.labels, noise.labels)
            )
            scores = np.append(
                generator.beta(6, 2, len(corners)), generator.beta(2, 5, self.noise_count)
            )
            order, is_crowd = np.argsort(-scores), np.zeros(len(truth.labels))
            ranked, served_count = detections.select_rows(order), (scores >= SERVED_SCORE).sum()
            yield BoxResult.from_arrays(
                str(index), truth, is_crowd, ranked, scores[order], served_count
            )


NOISE = Detector(recall=0, noise_count=30, sizes=(0.5, 0.9))


def draw_boxes(
    generator: np.random.Generator, count: int, sizes: tuple[float, float]
) -> LabeledBoxes:
    extents = generator.uniform(*sizes, (count, 2))
    starts = generator.random((count, 2)) * (1 - extents)
    labels = generator.choice(np.array(CLASSES, object), count, p=CLASS_FREQUENCIES)
    return LabeledBoxes(np.hstack([starts, starts + extents]), labels)


def draw_scenes(
    generator: np.random.Generator, image_count: int, sizes: tuple[float, float] = Detector.sizes
) -> list[LabeledBoxes]:
    return [draw_boxes(generator, generator.poisson(3), sizes) for _ in range(image_count)]


def compare_detectors(
    candidates: Iterable[BoxResult], champions: Iterator[BoxResult] | None = None
) -> Comparison:
    accumulator = PairedAccumulator(DetectionEvaluation())
    for result in candidates:
        if champions:
            accumulator.add(PairedResult.from_results(result, next(champions), CLASS_NAMES))
        else:
            accumulator.add(PairedResult(result))
    return accumulator.compute_comparison()


def gate_comparison(comparison: Comparison) -> Verdict:
    baseline = Baseline(CLASS_NAMES) if comparison.champion else None
    config = Config(data=DataConfig(path="simulation"))
    return evaluate_gate(config, DetectionEvaluation(), CLASSES, baseline, comparison, {})


def run_trial(
    generator: np.random.Generator, image_count: int, candidate: Detector, has_champion: bool
) -> Verdict:
    scenes = draw_scenes(generator, image_count, candidate.sizes)
    champions = Detector().predict_scenes(generator, scenes) if has_champion else None
    return gate_comparison(
        compare_detectors(candidate.predict_scenes(generator, scenes), champions)
    )
