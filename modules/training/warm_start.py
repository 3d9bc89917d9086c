"""Continue from a cached head if the data only gained images since it was trained from scratch.

A head is never reused after one of its images was removed, relabeled or moved to another split,
because it would keep what it learned from that image.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load, save

from pixelrail.modules.caching.file_cache import FileCache
from pixelrail.modules.training.hyperparameters import Hyperparameters
from pixelrail.modules.training.sample_store import SampleOrigin
from pixelrail.runtime.hashing import compute_key
from pixelrail.schema.records.dataset import ImageRecord

MAX_ADDED_FRACTION = 0.2  # of the images that the head was trained and selected on
EPOCH_DIVISOR = 8
LEARNING_RATE_DIVISOR = 6
CACHE_ENTRY = "head"


@dataclass(frozen=True)
class WarmStart:
    key: str  # of the training that gave `weights`
    weights: list[np.ndarray]
    added_ids: frozenset[str]

    def plan_training(
        self, settings: Hyperparameters, origins: Sequence[SampleOrigin]
    ) -> tuple[Hyperparameters, np.ndarray]:
        """Return the shortened settings, and the sample indices of one epoch.

        An added sample repeats, so that it is trained on as often as it would be from scratch.
        """
        epochs = max(round(settings.epochs / EPOCH_DIVISOR), 1)
        repeat_count = math.ceil(settings.epochs / epochs)
        counts = [repeat_count if origin.id in self.added_ids else 1 for origin in origins]
        update = {"epochs": epochs, "learning_rate": settings.learning_rate / LEARNING_RATE_DIVISOR}
        return settings.model_copy(update=update), np.repeat(np.arange(len(origins)), counts)


class HeadCache:
    """`cache` has a scope of all that determines the weights, except the images."""

    def __init__(self, cache: FileCache, images: Iterable[ImageRecord]) -> None:
        self._cache = cache
        self._ids = {
            int.from_bytes(compute_key(image.id, image.label, image.split)[:8]): image.id
            for image in images
            if image.split != "test"
        }

    def find_warm_start(self, key: str) -> WarmStart | None:
        """Return None if the training of `key` has to start from scratch, or is the cached one."""
        if not (content := self._cache.get(CACHE_ENTRY)):
            return None
        arrays = load(content)
        cached_key, digests = arrays.pop("key").tobytes().hex(), set(arrays.pop("images").tolist())
        added_ids = frozenset(self._ids[digest] for digest in self._ids.keys() - digests)
        has_few_additions = len(added_ids) <= MAX_ADDED_FRACTION * len(digests)
        if cached_key == key or not (digests <= self._ids.keys() and has_few_additions):
            return None
        weights = [arrays[str(index)] for index in range(len(arrays))]
        return WarmStart(cached_key, weights, added_ids)

    def save_head(self, key: str, weights: Sequence[np.ndarray]) -> None:
        """Replace the cached head by one that the training of `key` gave from scratch."""
        arrays = {str(index): weight for index, weight in enumerate(weights)}
        arrays["key"] = np.frombuffer(bytes.fromhex(key), np.uint8)
        arrays["images"] = np.fromiter(self._ids, np.uint64)
        self._cache.put(CACHE_ENTRY, save(arrays))
