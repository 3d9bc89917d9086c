"""Find the training images whose features are nearest to a prediction's."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from pixelrail.data.images.visualization import decode_oriented
from pixelrail.modules.review.embeddings import normalize_features
from pixelrail.modules.review.stored_data import ReviewData
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.feature_keys import IMAGE
from pixelrail.schema.records.model_card import ModelCard

NEIGHBOR_COUNT = 5
THUMBNAIL_SIZE = 256


@dataclass(frozen=True)
class Neighbor:
    name: str  # the path in the training data
    label: str  # its class, or a short description of another annotation
    similarity: float  # the cosine of the centered features, from -1 to 1
    thumbnail: Image.Image | None = field(repr=False)  # None if `prune` deleted the image


def find_neighbors(data: ReviewData, card: ModelCard, features: np.ndarray) -> tuple[Neighbor, ...]:
    """Return the nearest images of the `train` split, the nearest first."""
    center = data.features.mean(0, dtype=np.float32)
    query = normalize_features(features[None], center=center)[0]
    similarities = normalize_features(data.features, center=center) @ query
    ranked = (index for index in np.argsort(-similarities) if data.images[index].split == "train")
    indices = list(itertools.islice(ranked, NEIGHBOR_COUNT))
    records = data.read_records([data.images[index].id for index in indices])
    neighbors = []
    for index in indices:
        image, thumbnail = data.images[index], None
        if record := records.get(image.id):
            thumbnail = decode_oriented(record[IMAGE], THUMBNAIL_SIZE, card.preprocessing)
            thumbnail.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        label = get_task(card.task).targets.format_label(image.label)
        neighbors.append(Neighbor(image.name, label, float(similarities[index]), thumbnail))
    return tuple(neighbors)
