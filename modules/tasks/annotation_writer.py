"""The interface by which a task writes predictions in an annotation format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from upath import UPath


class AnnotatedImage(NamedTuple):
    """One image's prediction. A checkpoint stores it as JSON."""

    path: str  # absolute, or a URL
    relative_path: str  # below the input directory that contains it
    height: int  # after orientation
    width: int
    fields: Mapping[str, Any]  # from `PredictionFormat.get_prediction_fields`


class AnnotationWriter(ABC):
    """Raises `UsageError` for a `path` that it must not replace, so create it before the job."""

    def __init__(self, path: str, classes: Sequence[str]) -> None:
        self.path, self.classes = UPath(path), classes

    @abstractmethod
    def open_writer(
        self, job_name: str
    ) -> AbstractContextManager[Callable[[AnnotatedImage], None]]:
        """Yield a function that adds an image. A resumed job adds all of its images again."""
