"""The data that the champion was trained and gated on, and which of it is still present."""

import contextlib
import itertools
import posixpath
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from upath import UPath

from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.duplicates.search import find_nearest_matches
from pixelrail.data.images.quality import GRAY_THUMBNAIL_SIZE, measure_quality
from pixelrail.data.images.validation import validate_image
from pixelrail.data.storage.records import read_all_splits
from pixelrail.runtime.compact_maps import SequenceMap, create_integer_map
from pixelrail.runtime.index_ordering import sort_indices
from pixelrail.runtime.lazy_sequences import MappedSequence, store_records
from pixelrail.schema import feature_keys
from pixelrail.schema.errors import PixelrailError
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import (
    AUDIT_FILE,
    IMAGES_FILE,
    Audit,
    ImageRecord,
    read_image_list,
)
from pixelrail.schema.records.model_card import ModelCard

# The `gray_thumbnail` of each image in IMAGES_FILE, concatenated.
THUMBNAILS_FILE = "thumbnails.bin"


def list_audit_artifacts(output_directory: OutputDirectory) -> list[UPath]:
    """Return PhotoIntake's audits, newest first. An artifact is named by its execution id."""
    audits = output_directory.artifacts / "PhotoIntake" / "audit"
    names = [path.name for path in audits.iterdir()] if audits.exists() else []
    return [audits / name for name in sorted(filter(str.isdecimal, names), key=int, reverse=True)]


def find_audit_artifact(
    output_directory: OutputDirectory, card: ModelCard
) -> tuple[UPath, Audit] | None:
    """Return the audit of the data that the model of `card` was trained on."""
    model = output_directory.root / card.artifact
    for artifact in list_audit_artifacts(output_directory):
        if int(artifact.name) < int(model.name) and (artifact / AUDIT_FILE).exists():
            audit = Audit.read(artifact / AUDIT_FILE)
            if audit.fingerprint == card.data_fingerprint:
                return artifact, audit
    return None


@dataclass(frozen=True)
class ChampionData:
    card: ModelCard
    artifact: UPath  # PhotoIntake's audit or, if that was deleted, the Trainer's model
    audit: Audit | None

    @classmethod
    def from_champion(cls, output_directory: OutputDirectory) -> Self | None:
        """Return None if no version is served, or if its list of images was deleted."""
        if (version := output_directory.get_served_version()) is None:
            return None
        card = output_directory.read_card(version)
        if found := find_audit_artifact(output_directory, card):
            return cls(card, *found)
        model = output_directory.root / card.artifact
        return cls(card, model, None) if (model / IMAGES_FILE).exists() else None

    @property
    def fingerprint(self) -> str:
        return self.card.data_fingerprint

    def read_images(self) -> Sequence[ImageRecord]:
        """Return the images with the labels of their source, before `data.corrections`."""
        images = (
            replace(each, label=each.original_label) if each.original_label else each
            for each in read_image_list(self.artifact / IMAGES_FILE)
        )
        return store_records(images, ImageRecord)

    def identify_images(
        self, known: Sequence[ImageRecord], images: Mapping[int, ImageMetadata]
    ) -> Mapping[int, int]:
        """Map the row of each of `images` that is in `known`, even re-encoded, to its index."""
        indices = SequenceMap(MappedSequence(lambda entry: entry.id, known), range(len(known)))
        identified, is_present, new_rows = create_integer_map(), bytearray(len(known)), array("i")
        for row, image in images.items():
            if (index := indices.get(image.id)) is None:
                new_rows.append(row)
            else:
                identified[row], is_present[index] = index, True
        if new_rows and not all(is_present):
            absent = [known[index] for index in range(len(known)) if not is_present[index]]
            rows = sort_indices(new_rows, lambda row: (images[row].id, images[row].name))
            copies = itertools.groupby(rows, lambda row: images[row].id)
            distinct = array("i", (list(each)[-1] for _, each in copies))
            old_ids = self._match_images(
                known, absent, MappedSequence(images.__getitem__, distinct)
            )
            for row in rows:
                if old_id := old_ids.get(images[row].id):
                    identified[row] = indices[old_id]
        return identified

    def _match_images(
        self,
        known: Sequence[ImageRecord],
        absent: Sequence[ImageRecord],
        candidates: Sequence[ImageMetadata],
    ) -> dict[str, str]:
        """Map the id of each of `candidates` that is one of `absent`, re-encoded, to its old id."""
        thumbnails = self._read_thumbnails(known, {entry.id for entry in absent})
        stems: dict[str, int | None] = {posixpath.splitext(each.name)[0]: None for each in absent}
        for index, image in enumerate(candidates):
            if (stem := posixpath.splitext(image.name)[0]) in stems:
                stems[stem] = index
        name_matches = {each.id: stems[posixpath.splitext(each.name)[0]] for each in absent}
        # Without a thumbnail, the file name is the only evidence.
        pairs = [(name_matches[entry.id], entry) for entry in absent if entry.id not in thumbnails]
        if comparable := [entry for entry in absent if entry.id in thumbnails]:
            nearest = find_nearest_matches(
                [thumbnails[entry.id] for entry in comparable],
                MappedSequence(lambda image: image.quality.gray_thumbnail, candidates),
                [name_matches[entry.id] for entry in comparable],
            )
            pairs += [(index, comparable[query]) for query, index in nearest.items()]
        return {candidates[index].id: entry.id for index, entry in pairs if index is not None}

    def _read_thumbnails(self, known: Sequence[ImageRecord], ids: set[str]) -> Mapping[str, bytes]:
        if (file := self.artifact / THUMBNAILS_FILE).exists():
            with file.open("rb") as stream:
                rows = ((entry.id, stream.read(GRAY_THUMBNAIL_SIZE**2)) for entry in known)
                return {image_id: row for image_id, row in rows if image_id in ids}
        # Without THUMBNAILS_FILE, decode the stored examples, unless `prune` deleted them.
        examples = self.artifact.parents[1] / "examples" / self.artifact.name
        thumbnails = {}
        with contextlib.suppress(PixelrailError):
            for record in read_all_splits(examples):
                if (image_id := record.fields[feature_keys.ID].decode()) in ids:
                    content = record.load_fields()[feature_keys.IMAGE]
                    image = validate_image(content, self.card.limits)
                    thumbnails[image_id] = measure_quality(image).gray_thumbnail
        return thumbnails
