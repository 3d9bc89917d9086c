"""Predict on ingested images from their encoded bytes, as a client would, and cache the results."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from upath import UPath

from pixelrail.data.images.probe_images import generate_probe_images
from pixelrail.data.storage.records import Fields
from pixelrail.data.storage.store import ShardStore
from pixelrail.modules.caching.stores import open_cache_store
from pixelrail.modules.export.probe_check import get_runtime_fingerprint
from pixelrail.modules.inference.backend import Backend, ImageOutputs
from pixelrail.modules.inference.json_outputs import encode_outputs
from pixelrail.modules.inference.model_files import get_onnx_path
from pixelrail.modules.inference.onnx_backend import create_session, run_session
from pixelrail.modules.inference.shared_backends import (
    compute_model_digest,
    load_backend,
    predict_files,
)
from pixelrail.modules.inference.tensorflow_backend import SavedModelBackend, unbatch_outputs
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.hashing import compute_code_fingerprint, compute_digest
from pixelrail.schema.feature_keys import DIGEST, ID, IMAGE
from pixelrail.schema.records.model_card import ONNX_FILES, ModelCard, VariantName

DECODING_PACKAGES = ("data.codecs", "data.images", "modules.inference")
type Head = Callable[[np.ndarray], list[ImageOutputs]]
"""Maps [batch, channels] features to each image's outputs."""


class CachedPredictor:
    """Caches predictions by the variant's digest, so a champion processes each image once.

    Where a head reads only the pooled features, those are cached too, and the same variant of a
    later model on the same frozen backbone predicts from them.
    """

    def __init__(self, saved_model: UPath, variant: VariantName, cache_directory: UPath) -> None:
        self.card = ModelCard.from_saved_model(saved_model)
        self._predictions = get_task(self.card.task).predictions
        self._saved_model, self._variant = saved_model, variant
        runtime = variant in ONNX_FILES and get_runtime_fingerprint()
        code = compute_code_fingerprint(DECODING_PACKAGES)
        self._scope = compute_digest(variant, self.card.preprocessing, runtime, code)
        scope = compute_digest(self._scope, compute_model_digest(saved_model, variant))
        self._output_cache = open_cache_store(cache_directory, scope)
        self._cache_directory, self._written_stores = cache_directory, [self._output_cache]

    def predict_rows(self, rows: Sequence[Fields]) -> dict[bytes, ImageOutputs]:
        """Return each row's outputs, keyed by image id."""
        serialized = _get_cached(self._output_cache, rows)
        if uncached_rows := [row for row in rows if row[ID] not in serialized]:
            for row, prediction in self._predict_uncached(uncached_rows):
                outputs = {key: prediction[key] for key in ("probabilities", "confidence")}
                outputs |= self._predictions.decode_outputs(prediction)
                serialized[row[ID]] = json.dumps(encode_outputs(outputs)).encode()
                self._output_cache.put(_get_cache_key(row), serialized[row[ID]])
        parsed = zip(serialized, map(json.loads, serialized.values()), strict=True)
        return {image_id: row | self._predictions.decode_outputs(row) for image_id, row in parsed}

    def commit(self) -> None:
        """Write the buffered predictions and features."""
        for store in self._written_stores:
            store.commit()

    @functools.cached_property
    def _backend(self) -> Backend:
        return load_backend(self._saved_model, self._variant)

    @functools.cached_property
    def _head(self) -> Head | None:
        if not isinstance(self._backend, SavedModelBackend):
            return _extract_onnx_head(get_onnx_path(self._saved_model, self._variant))
        model = self._backend.model
        if not model.accepts_features:
            return None
        return lambda features: unbatch_outputs(model.predict_features(features))

    @functools.cached_property
    def _feature_cache(self) -> ShardStore | None:
        if not self._head:
            return None
        # Key on a probe's features too: equal cards do not guarantee equal exported graphs.
        (probe,) = predict_files(self._backend, [generate_probe_images()[0][1]])
        parts = self.card.backbone.digest, self.card.code, probe["features"].tobytes()
        store = open_cache_store(self._cache_directory, compute_digest(self._scope, *parts))
        self._written_stores.append(store)
        return store

    def _predict_uncached(self, rows: Sequence[Fields]) -> Iterator[tuple[Fields, ImageOutputs]]:
        cache = self._feature_cache
        cached = _get_cached(cache, rows) if cache else {}
        new_rows = [row for row in rows if row[ID] not in cached]
        predictions = predict_files(self._backend, (row[IMAGE] for row in new_rows))
        for row, prediction in zip(new_rows, predictions, strict=True):
            if cache:
                cache.put(_get_cache_key(row), prediction["features"].tobytes())
            yield row, prediction
        if self._head and (known_rows := [row for row in rows if row[ID] in cached]):
            features = np.stack([np.frombuffer(cached[row[ID]], np.float32) for row in known_rows])
            yield from zip(known_rows, self._head(features), strict=True)


def _extract_onnx_head(path: UPath) -> Head | None:
    """Cut the graph at its `features` output. Return None if the predictions need more inputs."""
    import onnx

    with path.open("rb") as file:
        model = onnx.load(file)
    names = [node.name for node in model.graph.output if node.name not in ("features", "pixels")]
    # `features` is the tensor that the head reads, less its batch axis.
    squeeze = next(node for node in model.graph.node if "features" in node.output)
    if squeeze.op_type != "Squeeze":
        return None
    source = onnx.helper.make_tensor_value_info(squeeze.input[0], onnx.TensorProto.FLOAT, [1, None])
    model.graph.value_info.append(source)
    try:
        head = onnx.utils.Extractor(model).extract_model([source.name], names)
        session = create_session(head.SerializeToString())
    except Exception:  # ONNX Runtime rejects a graph with an undefined input
        return None
    name = source.name
    return lambda features: [run_session(session, {name: row[None]}) for row in features]


def _get_cache_key(row: Fields) -> str:
    return row.get(DIGEST, row[ID]).decode()


def _get_cached(cache: ShardStore, rows: Sequence[Fields]) -> dict[bytes, bytes]:
    return {row[ID]: content for row in rows if (content := cache.get(_get_cache_key(row)))}
