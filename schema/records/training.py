"""The training log that the Trainer writes beside a model, for the report."""

from typing import Annotated

from pydantic import Field

from pixelrail.schema.base import Record

TRAINING_FILE = "training.json"


class Epoch(Record):
    phase: str  # what was trained: the "head", the "backbone" with it, or a custom "model"
    train: dict[str, float]  # the loss and each metric, by name
    eval: dict[str, float]
    seconds: float
    best: bool  # the best of its phase so far

    @property
    def rank(self) -> tuple[float, float]:
        """Higher is better: the first metric on `eval`, and the loss to break a tie."""
        primary_metric = next(value for name, value in self.eval.items() if name != "loss")
        return primary_metric, -self.eval["loss"]


class LabelErrorCandidate(Record):
    """A training image whose label is likely wrong."""

    name: str
    label: str
    suggested: str
    margin: Annotated[float, Field(alias="doubt")]  # > 0 if cross-validation prefers `suggested`
    thumbnail: Annotated[str | None, Field(alias="picture")] = None  # base64 JPEG, first few only


class TrainingLog(Record):
    epochs: tuple[Epoch, ...]
    # The most likely first.
    label_errors: Annotated[tuple[LabelErrorCandidate, ...], Field(alias="suspects")] = ()
