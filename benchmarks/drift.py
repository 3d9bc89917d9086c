"""Print the drift alarm rate on unseen, darkened and out-of-distribution images, as JSON."""

import argparse
import io
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from pixelrail.modules.evaluation.drift_profile import DriftFeatureExtractor, DriftFeatures
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import IMAGES_FILE, read_image_list
from pixelrail.serving import Model
from pixelrail.serving.model_version import ModelVersion
from pixelrail.serving.monitoring.drift import DriftReport, accumulate_moments, detect_drift
from pixelrail.serving.monitoring.traffic import extract_drift_features

SAMPLE_SIZES = (30, 100, 300)
TRIAL_COUNT = 200
MAX_SHIFTED_IMAGES = 100


def darken_image(path: Path) -> bytes:
    Image.open(path).point(lambda value: value // 2).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def subsample_paths(paths: list[Path]) -> list[Path]:
    return paths[:: max(1, len(paths) // MAX_SHIFTED_IMAGES)]


def measure_alarm_rates(
    model: Model, version: ModelVersion, images: Iterable[Path | bytes]
) -> dict:
    """Run inference once per image, then test random samples of the resulting features."""
    reference, generator = version.read_drift_reference(), np.random.default_rng(0)
    extractor = DriftFeatureExtractor(reference.space)
    predictions = (result.prediction for result in model.stream(images) if result.prediction)
    pool = [extract_drift_features(extractor, prediction) for prediction in predictions]

    def check_sample(sample: Iterable[DriftFeatures]) -> DriftReport:
        return detect_drift(reference, accumulate_moments(sample), version.card.classes)

    def compute_alarm_rate(size: int) -> float:
        draws = (generator.choice(len(pool), size, replace=False) for _ in range(TRIAL_COUNT))
        alarms = (check_sample(pool[index] for index in draw).drifted for draw in draws)
        return sum(alarms) / TRIAL_COUNT

    rates = {size: compute_alarm_rate(size) for size in SAMPLE_SIZES if size <= len(pool)}
    return {"images": len(pool), "alarm_rate_by_size": rates, "reasons": check_sample(pool).reasons}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="an output directory that serves a classifier")
    parser.add_argument("data", type=Path, help="its dataset, with one directory per class")
    parser.add_argument("foreign", type=Path, help="a directory of out-of-distribution JPEGs")
    arguments = parser.parse_args()

    output_directory = OutputDirectory.from_existing(arguments.out)
    version, model = ModelVersion.from_number(output_directory), Model(arguments.out)
    image_list = read_image_list(output_directory.root / version.card.artifact / IMAGES_FILE)
    trained_names = {image.name for image in image_list}
    paths = sorted(arguments.data.glob("*/*.jpg"))
    unseen = [path for path in paths if str(path.relative_to(arguments.data)) not in trained_names]
    datasets = {
        "fresh": unseen,
        "darkened": map(darken_image, subsample_paths(unseen)),
        "foreign": subsample_paths(sorted(arguments.foreign.rglob("*.jpg"))),
    }
    rates = {name: measure_alarm_rates(model, version, images) for name, images in datasets.items()}
    print(json.dumps(rates, indent=1))


if __name__ == "__main__":
    main()
