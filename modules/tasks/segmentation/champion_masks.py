"""Check that a dataset's masks are compatible with those of the served version."""

import itertools
import json

from pixelrail.data.masks.encoding import IGNORE
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.records.dataset import Audit, MaskEncoding
from pixelrail.schema.records.model_card import ModelCard


def check_champion_masks(champion: ModelCard, version: int, audit: Audit, data: DataConfig) -> None:
    """Raise `DataRejectedError` if the mask values differ, or a scored class is untrained."""
    assert champion.mask_encoding and audit.mask_encoding
    if data.mask_values is None and not data.class_map:
        require = (
            _require_same_values if audit.mask_encoding.label_values else _require_same_encoding
        )
        require(champion.mask_encoding, audit.mask_encoding, version)
    # A class that the config names stays on the card, even when no mask has it any more.
    names = champion.mask_encoding.map_class_names(audit.mask_encoding)
    scores = champion.metrics.get("iou")
    scored = map(names.__getitem__, scores if isinstance(scores, dict) else ())
    matched = match_class_names(scored, audit.classes, data.class_map).values()
    if missing := [name for name in matched if name in audit.untrained]:
        raise DataRejectedError(
            f"Version {version} was trained on {format_name_list(missing)}, which no training "
            "mask has now. Restore those masks, or remove the class from data.mask_values "
            "and data.classes."
        )


def _require_same_values(served: MaskEncoding, actual: MaskEncoding, version: int) -> None:
    """Shapes' classes are numbered by name, so a new one may shift the values that clients get."""
    values = dict(zip(served.classes, served.values, strict=True))
    pairs = list(zip(actual.classes, actual.values, strict=True))
    if all(values.get(name, value) == value for name, value in pairs):
        return
    unused = (value for value in itertools.count(1) if value not in served.values)
    mask_values = {name: values[name] if name in values else next(unused) for name, _ in pairs}
    raise DataRejectedError(
        f"The annotations' classes would get other mask values than in version {version}. "
        f"To keep them, set `data.mask_values: {json.dumps(mask_values, ensure_ascii=False)}`."
    )


def _require_same_encoding(served: MaskEncoding, actual: MaskEncoding, version: int) -> None:
    """Names may change, and `ignore` depends on whether any mask uses it."""
    if (actual.kind, actual.values) == (served.kind, served.values):
        return
    names = dict(zip(actual.values, actual.classes, strict=True))
    advice = "If that is intended, state the class of each value"
    if set(served.values) < set(actual.values):
        names |= dict(zip(served.values, served.classes, strict=True))
        advice = "If a class was added, name it"
    mask_values = {name: value for value, name in names.items()}
    if actual.ignore is not None:
        mask_values[IGNORE] = actual.ignore
    raise DataRejectedError(
        f"The masks hold the values {json.dumps(actual.values)}, but those of version {version} "
        f"held {json.dumps(served.values)}. {advice}: "
        f"`data.mask_values: {json.dumps(mask_values, ensure_ascii=False)}`."
    )
