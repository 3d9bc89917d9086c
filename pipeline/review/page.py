"""Render the self-contained page on which a person decides each likely label error."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import NamedTuple

from pixelrail.modules.review.task_review import LabelIssue
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.hashing import compute_digest
from pixelrail.schema.records.corrections import Correction, LabelPart
from pixelrail.schema.records.dataset import ImageRecord
from pixelrail.schema.records.model_card import ModelCard

MAX_ENTRY_BYTES = 25_000_000  # in total


class PageEntry(NamedTuple):
    image: ImageRecord
    parts: Sequence[LabelPart]
    issue: LabelIssue
    preview: str | None  # a base64 JPEG


def render_page(
    entries: Sequence[PageEntry], card: ModelCard, corrections: Sequence[Correction]
) -> tuple[str, int]:
    """Return the page, and how many of `entries` fit. Its download repeats `corrections`."""
    review, items, byte_count = get_task(card.task).review, [], 0
    for image, parts, issue, preview in entries:
        item = {
            "id": image.id,
            "name": image.name,
            "split": image.split,
            **issue.model_dump(exclude={"evidence", "edits"}),
            "edits": [edit.model_dump(exclude_defaults=True) for edit in issue.edits],
            "old": [part.model_dump(exclude_defaults=True) for part in parts],
            "preview": preview,
        }
        if (byte_count := byte_count + len(json.dumps(item))) > MAX_ENTRY_BYTES:
            break
        items.append(item)
    data = {
        "task": card.task,
        "legend": review.legend,
        "classes": card.classes if review.offers_classes else [],
        "isExclusive": review.annotation_kind == "choice",
        "storageKey": f"pixelrail-review-{compute_digest(card.model_id, card.artifact)}",
        "earlier": [entry.model_dump(exclude_defaults=True) for entry in corrections],
        "items": items,
    }
    files = resources.files(__package__)
    template, script = (
        files.joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "js")
    )
    page = Template(template).substitute(
        data=json.dumps(data).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page, len(items)
