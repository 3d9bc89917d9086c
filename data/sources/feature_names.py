"""Recognize the image and annotation features of TFRecords that other tools wrote."""

import re
from collections.abc import Sequence

from pixelrail.data.sources.manifest_columns import is_annotation_name
from pixelrail.data.sources.split_columns import normalize_column_name
from pixelrail.data.sources.tfrecord import Features
from pixelrail.data.targets import TargetFormat

IMAGE_NAME_PATTERN = re.compile(r"(raw|encoded)?(image|img)(raw|bytes|data|encoded|string)?")


def find_aliases(
    features: Features, image_keys: Sequence[str], targets: TargetFormat
) -> dict[str, str]:
    """Map the image and annotation features to standard names, if each has one candidate."""
    contents = {key: v[0] for key, v in features.items() if v and isinstance(v[0], bytes)}
    files = [key for key, content in contents.items() if is_image_file(content)]
    annotations = [key for key in targets.feature_keys if key in features][:1] or [
        key
        for key in features
        if is_annotation_name(key.rpartition("/")[2], targets) and (key in files) == targets.is_file
    ]
    images = (
        [key for key in image_keys if key in features][:1]
        or [key for key in contents if IMAGE_NAME_PATTERN.fullmatch(normalize_column_name(key))]
        or [key for key in files if key not in annotations]
    )
    if len(images) != 1 or len(annotations) != 1:
        return {}
    image_key = images[0] if images[0] in image_keys else image_keys[0]
    return {images[0]: image_key, annotations[0]: targets.feature_keys[0]}


def is_image_file(content: bytes) -> bool:
    from pixelrail.data.codecs.registry import MAGIC_LENGTH, sniff_format  # imports Pillow

    return bool(sniff_format(content[:MAGIC_LENGTH]))
