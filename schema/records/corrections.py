"""The file that `data.corrections` names, as the review page writes it."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator
from upath import UPath

from pixelrail.schema.base import Section
from pixelrail.schema.config.sections import Fraction, TaskName
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.dataset import Split


class LabelPart(Section):
    """One element of an image's annotation: a class, a box with its class, or a mask's digest."""

    label: str
    box: tuple[Fraction, Fraction, Fraction, Fraction] | None = None  # x1, y1, x2, y2
    is_crowd: bool = False

    @model_validator(mode="after")
    def _check_box(self) -> Self:
        if self.box and not (self.box[0] < self.box[2] and self.box[1] < self.box[3]):
            raise ValueError("box must be [x1, y1, x2, y2], with x1 < x2 and y1 < y2")
        return self


class Correction(Section):
    """Applies only to the image with this content, and only while its annotation is `old`."""

    id: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    name: str  # for messages
    split: Split  # when it was reviewed
    old: tuple[LabelPart, ...]
    new: tuple[LabelPart, ...] | None  # None excludes the image, and `old` confirms the annotation


class CorrectionsFile(Section):
    format: Literal[1]
    task: TaskName
    corrections: tuple[Correction, ...]  # applied in order


def read_corrections(paths: Sequence[str], task: TaskName) -> list[Correction]:
    """Return the entries of the files at `paths` in order, or raise `UsageError`."""
    corrections: list[Correction] = []
    for path in paths:
        origin, remedy = f"data.corrections: {path}", "Download it from the review page again."
        try:
            file = CorrectionsFile.model_validate_json(UPath(path).read_text("utf-8-sig"))
        except OSError as error:
            cause = error.strerror or "no such file"
            raise UsageError(f"{origin} cannot be read ({cause}). Correct the path.") from None
        except UnicodeError:
            raise UsageError(f"{origin} is not UTF-8 text. {remedy}") from None
        except ValidationError as error:
            detail = error.errors()[0]
            cause = ": ".join(filter(None, [".".join(map(str, detail["loc"])), detail["msg"]]))
            raise UsageError(f"{origin} is invalid ({cause:.200}). {remedy}") from None
        if file.task != task:
            raise UsageError(f"{origin} is for `task: {file.task}`, not `{task}`. Remove it.")
        corrections += file.corrections
    return list(dict.fromkeys(corrections))  # a later download repeats the earlier entries
