"""Measure how often the gate pushes, holds and refuses candidates of known true accuracy.

python -m benchmarks.gate_simulation OUT [--trials 500] [--seed 0]

OUT is the output directory of a classifier whose data is still in place. Its served model computes
the features, and linear heads on bootstrap samples of them are the champions and candidates.
"""

import argparse
import functools
import multiprocessing
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pixelrail.modules.evaluation.baseline import Baseline
from pixelrail.modules.evaluation.comparison import PairedAccumulator, PairedResult
from pixelrail.modules.evaluation.gate import evaluate_gate
from pixelrail.modules.tasks.classification.evaluation import evaluate_label
from pixelrail.modules.tasks.registry import get_task, list_target_formats
from pixelrail.schema.config.sections import Config, DataConfig
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import IMAGES_FILE, read_image_list
from pixelrail.schema.records.model_card import ModelCard

BUILD_DIRECTORY = Path(__file__).parent.parent / "build"
TEST_SIZES = (30, 100, 400)
DROPS = (0.05, 0.10)
DROP_TOLERANCE = 0.005
TRAINING_FRACTION = 0.4  # the other images measure true accuracy, and supply the test splits
HEAD_COUNT = 300  # of each kind
RIDGE_PENALTY = 0.3  # on features of unit length
STATES = ("pushed", "held", "refused")
EVALUATION = get_task("classify").evaluation
CONFIG = Config(data=DataConfig(path="simulation"))

LabeledFeatures = tuple[np.ndarray, np.ndarray]  # image indices, and the labels to train on
Degradation = Callable[[np.ndarray, np.ndarray], LabeledFeatures]


@dataclass(frozen=True)
class Scenario:
    name: str
    champions: np.ndarray | None  # [heads, held-out images] predictions; None for a first model
    candidates: np.ndarray
    pairs: np.ndarray  # [pairs, 2] champion and candidate indices
    labels: np.ndarray  # [held-out images]
    trial_multiplier: int = 1  # for a rate that must be known more precisely


def load_features(output_path: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and labels of the served `train` and `eval`, cached under build/."""
    from pixelrail.data.sources.discovery import open_source
    from pixelrail.pipeline.metadata.history import History
    from pixelrail.serving import Model

    directory = OutputDirectory.from_existing(output_path)
    card = ModelCard.from_saved_model(
        directory.get_version_path(directory.require_served_version())
    )
    path = BUILD_DIRECTORY / f"gate-features-{card.model_id[:16]}.npz"
    if not path.exists():
        config = Config.model_validate(History.open(output_path).find_run(str(card.run)).config)
        # The model's image list has passed the audit: no duplicates, no conflicting labels.
        names = {
            image.name for image in read_image_list(directory.root / card.artifact / IMAGES_FILE)
        }
        all_rows = open_source(config, list_target_formats()).read_rows()
        rows = sorted((row for row in all_rows if row.name in names), key=lambda row: row.name)
        results = Model(output_path).stream(row.image for row in rows)
        usable = [
            (result.prediction.features, row.annotation)
            for row, result in zip(rows, results, strict=True)
            if result.prediction and row.annotation
        ]
        features, labels = map(np.array, zip(*usable, strict=True))
        path.parent.mkdir(exist_ok=True)
        np.savez(path, features=features, labels=labels)
    with np.load(path) as arrays:
        return arrays["features"], np.unique(arrays["labels"], return_inverse=True)[1]


class Simulation:
    def __init__(self, features: np.ndarray, labels: np.ndarray, seed: int) -> None:
        self._seed, self._generator = seed, np.random.default_rng(seed)
        order = self._generator.permutation(len(labels))
        training, held_out = np.split(order, [round(TRAINING_FRACTION * len(labels))])
        features = features - features[training].mean(0)
        features = (features / np.linalg.norm(features, axis=1, keepdims=True)).astype(np.float64)
        features = np.pad(features, [(0, 0), (0, 1)], constant_values=1)  # the intercept
        self._training_kernel = features[training] @ features[training].T
        self._held_out_kernel = features[held_out] @ features[training].T
        self._training_labels, self.held_out_labels = labels[training], labels[held_out]
        self._class_count = int(labels.max()) + 1

    def generate_scenarios(self, head_count: int = HEAD_COUNT) -> Iterator[Scenario]:
        labels = self.held_out_labels
        champions = self._train_heads(lambda indices, targets: (indices, targets), head_count)
        distinct_pairs = np.argwhere(~np.eye(head_count, dtype=bool))
        yield Scenario("Equally good retrain", champions, champions, distinct_pairs, labels, 4)
        degradations = {
            "label noise": self._add_label_noise,
            "less data": self._subsample_features,
            "one class mislabelled": self._mislabel_class,  # a scenario's name seeds its trials
        }
        heads = {name: self._train_heads(degradations[name], head_count) for name in degradations}
        for drop in DROPS:
            for name, candidates in heads.items():
                drops = (champions == labels).mean(1)[:, None] - (candidates == labels).mean(1)
                pairs = np.argwhere(abs(drops - drop) <= DROP_TOLERANCE)
                title = f"{100 * drop:.0f} points worse: {name}"
                yield Scenario(title, champions, candidates, pairs, labels)
        identity_pairs = np.tile(np.arange(head_count), (2, 1)).T
        yield Scenario("First model", None, champions, identity_pairs, labels)
        random_heads = self._train_heads(
            lambda indices, targets: (indices, self._generator.permutation(targets)), head_count
        )
        random_labels = self._generator.permutation(labels)
        yield Scenario(
            "First model, random labels", None, random_heads, identity_pairs, random_labels
        )

    def count_states(self, scenario: Scenario, test_size: int, trial_count: int) -> Counter[str]:
        """Gate random pairs of heads, each on a test split drawn from the held-out images."""
        classes = [str(index) for index in range(self._class_count)]
        names = {name: name for name in classes}
        baseline = None if scenario.champions is None else Baseline(names)
        states: Counter[str] = Counter()

        @functools.cache
        def make_pair(image_id: int, label: int, *predictions: int) -> PairedResult:
            candidate, champion = (
                evaluate_label(str(image_id), classes[label], classes[prediction], 1, False)
                for prediction in predictions
            )
            if baseline:
                return PairedResult.from_results(candidate, champion, names)
            return PairedResult(candidate)

        champions = scenario.candidates if scenario.champions is None else scenario.champions
        # A separate generator, so that a cell does not depend on which process computes it.
        generator = np.random.default_rng([self._seed, test_size, *scenario.name.encode()])
        for champion, candidate in generator.choice(scenario.pairs, trial_count):
            accumulator = PairedAccumulator(EVALUATION)
            # With replacement, so that held-out accuracy is exactly the population's.
            indices = generator.choice(len(scenario.labels), test_size)
            columns = scenario.labels, scenario.candidates[candidate], champions[champion]
            for image_id, image in enumerate(np.stack(columns, 1)[indices].tolist()):
                accumulator.add(make_pair(image_id, *image))
            comparison = accumulator.compute_comparison()
            states[evaluate_gate(CONFIG, EVALUATION, classes, baseline, comparison, {}).state] += 1
        return states

    def _train_heads(self, degrade: Degradation, head_count: int) -> np.ndarray:
        """Return [heads, held-out images] predictions of ridge classifiers on bootstrap samples."""
        predictions = []
        for _ in range(head_count):
            size = len(self._training_labels)
            indices = self._generator.choice(size, size)
            indices, targets = degrade(indices, self._training_labels[indices])
            # The dual form over the distinct images, each weighted by how often it was drawn.
            distinct, inverse, counts = np.unique(indices, return_inverse=True, return_counts=True)
            mean_targets = np.zeros((len(distinct), self._class_count))
            np.add.at(mean_targets, (inverse, targets), 1 / counts[inverse])
            kernel = self._training_kernel[np.ix_(distinct, distinct)]
            weights = np.zeros((size, self._class_count))
            weights[distinct] = np.linalg.solve(
                kernel + np.diag(RIDGE_PENALTY / counts), mean_targets
            )
            predictions.append((self._held_out_kernel @ weights).argmax(1))
        return np.array(predictions)

    def _add_label_noise(self, indices: np.ndarray, targets: np.ndarray) -> LabeledFeatures:
        is_noisy = self._generator.random(len(targets)) < self._generator.uniform(0.1, 0.6)
        noise = self._generator.integers(self._class_count, size=len(targets))
        return indices, np.where(is_noisy, noise, targets)

    def _subsample_features(self, indices: np.ndarray, targets: np.ndarray) -> LabeledFeatures:
        size = round(len(targets) * np.exp(self._generator.uniform(np.log(0.04), np.log(0.35))))
        return indices[:size], targets[:size]

    def _mislabel_class(self, indices: np.ndarray, targets: np.ndarray) -> LabeledFeatures:
        old_class, new_class = self._generator.choice(self._class_count, 2, replace=False)
        is_selected = self._generator.random(len(targets)) < self._generator.uniform(0.2, 0.8)
        return indices, np.where(is_selected & (targets == old_class), new_class, targets)


def format_row(simulation: Simulation, scenario: Scenario, trial_count: int) -> str:
    """Return a Markdown row of the pushed, held and refused rates at each test size."""
    if not len(scenario.pairs):
        return f"| {scenario.name} | no pair differs by this much |{' |' * (1 + len(TEST_SIZES))}"
    accuracies = (scenario.candidates == scenario.labels).mean(1)[scenario.pairs[:, 1]]
    trial_count *= scenario.trial_multiplier
    cells = [scenario.name, f"{accuracies.mean():.3f} ± {accuracies.std():.3f}", f"{trial_count:,}"]
    for test_size in TEST_SIZES:
        states = simulation.count_states(scenario, test_size, trial_count)
        cells.append(" / ".join(f"{100 * states[state] / trial_count:.1f}" for state in STATES))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", metavar="OUT")
    parser.add_argument("--trials", type=int, default=500, help="per cell of the table")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    features, labels = load_features(arguments.out)
    simulation = Simulation(features, labels, arguments.seed)
    print(
        f"{len(labels):,} images, {len(simulation.held_out_labels):,} of them held out. "
        f"Percent {' / '.join(STATES)}.\n"
    )
    sizes = " | ".join(f"{size} test images" for size in TEST_SIZES)
    print(
        f"| Candidate | True accuracy | Trials | {sizes} |\n|---|---|---|{'---|' * len(TEST_SIZES)}"
    )
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        rows = [
            pool.submit(format_row, simulation, scenario, arguments.trials)
            for scenario in simulation.generate_scenarios()
        ]
        for row in rows:
            print(row.result(), flush=True)


if __name__ == "__main__":
    main()
