"""Summary statistics of a model's data: the reference for drift detection."""

from typing import Annotated, Literal

from pydantic import Field

from pixelrail.schema.base import Record

DriftFeature = Literal[
    "novelty", "position", "confidence", "classes", "size", "shape", "brightness"
]


class FeatureSpace(Record):
    """The mean and the principal components of the training images' embeddings."""

    center: Annotated[tuple[float, ...], Field(alias="centre")]
    directions: tuple[tuple[float, ...], ...]


class Moments(Record):
    """One drift feature's moments over images: a column per class or component, or just one."""

    image_count: Annotated[int, Field(alias="photos")]
    means: tuple[float, ...]
    variances: tuple[float, ...]


class DriftReference(Record):
    space: FeatureSpace
    moments: Annotated[dict[DriftFeature, Moments], Field(alias="spreads")]
