"""Read good images, and any defective ones with their masks, as in MVTec AD's layout."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from itertools import takewhile

from pixelrail.data.sources.layouts.file_names import ImageFile, parse_file_names
from pixelrail.data.sources.layouts.good_labels import (
    ANOMALOUS,
    GOOD,
    match_verdict,
    resolve_verdicts,
)
from pixelrail.data.sources.layouts.pairing import pair_masks
from pixelrail.data.sources.listing import escape_name
from pixelrail.data.sources.manifest_columns import NoAnnotationsError
from pixelrail.data.sources.readers.base import DataDirectory, Reading
from pixelrail.data.video.files import select_class_videos
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.errors import (
    InvalidImageError,
    InvalidMaskError,
    MissingFileError,
)
from pixelrail.schema.records.dataset import Row

ANNOTATION_NAME = "verdict"


def read_good_and_defective(directory: DataDirectory) -> Reading | None:
    """Read any directory if `task` asks for it, and otherwise only if all of `train` is good."""
    task_names = {t.task_name for t in directory.formats if t.annotation_name == ANNOTATION_NAME}
    is_requested = directory.config.task in task_names
    videos = select_class_videos(directory.images, directory.other_files, False)
    names = [*directory.images, *videos]
    if not (task_names and names) or (is_requested and directory.manifests):
        return None
    if not (is_requested or _has_only_good_training_images(names)):
        return None
    files = parse_file_names(names)
    masks: Mapping[ImageFile, Sequence[ImageFile]] = {}
    if (layout := directory.mask_layout) and layout.evidence != "possible":
        files = [file for file in layout.images if file.name not in directory.excluded_images]
        files += parse_file_names(videos)
        masks = pair_masks(layout.images, layout.masks, directory.excluded_images).masks
    labels = _label_images(files, directory)
    if not any(map(match_verdict, {part for file in files for part in file.directories})):
        # Without its labels, the defects that a table lists would be trained on as good images.
        directory.require_readable_tables("add it to data.exclude", NoAnnotationsError)
    rows = [_create_row(directory.root, file, labels[file], masks.get(file, ())) for file in files]
    return Reading(directory.create_source(ANNOTATION_NAME, rows), "good and defective images")


def parse_annotation(annotation: str) -> tuple[str, str | None]:
    """Return a row's label, and the path of its mask if it has one."""
    try:
        match json.loads(annotation):
            case {"label": str(label), "mask": str(mask)}:
                return label, mask
    except ValueError:
        pass
    return annotation, None


def _has_only_good_training_images(names: Sequence[str]) -> bool:
    """Return whether `train` has one directory, of good images, and another split has others."""
    files = parse_file_names([*{posixpath.dirname(name): name for name in names}.values()])
    train, held_out = (
        {file.directories[-1:] for file in files if file.split in splits}
        for splits in (["train"], ["eval", "test"])
    )
    return len(train) == 1 and match_verdict("".join(*train)) == GOOD and bool(held_out - train)


def _label_images(
    files: Sequence[ImageFile], directory: DataDirectory
) -> dict[ImageFile, str | None]:
    """Return GOOD, the name of a directory of defects, or None for an image in neither."""
    data, paths = directory.config.data, {file.directories for file in files}
    names = match_class_names({part for path in paths for part in path}, (), data.class_map)
    # The directories that contain all images count only if no name below them states a verdict.
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))
    start = depth if any(match_verdict(names[part]) for p in paths for part in p[depth:]) else 0
    labels = {}
    for path in filter(None, paths):
        stated = [names[part] for part in path[start:] if match_verdict(names[part])]
        labels[path] = escape_name(stated[-1] if stated else path[: depth + 1][-1])
    has_flat_train = any(file.split == "train" and not file.directories for file in files)
    verdicts = resolve_verdicts([*labels.values(), *[GOOD] * has_flat_train], data)
    labels = {path: GOOD if verdicts[label] == GOOD else label for path, label in labels.items()}
    has_defects = ANOMALOUS in verdicts.values()
    return {
        file: labels.get(file.directories, None if has_defects and file.split != "train" else GOOD)
        for file in files
    }


def _create_row(root: str, file: ImageFile, label: str | None, masks: Sequence[ImageFile]) -> Row:
    error: InvalidImageError | None = None
    if GOOD in map(match_verdict, file.directories) and label == GOOD:
        masks = ()  # they are empty, or belong to a defective image with the same name
    if not label:
        error = MissingFileError(
            "The image is in no directory of good or defective images. Move it into one, or add "
            "it to data.exclude."
        )
    elif len(masks) > 1:
        names = " and ".join(escape_name(mask.name) for mask in masks)
        error = InvalidMaskError(f"The image has several masks: {names}. Merge them into one.")
    elif masks:
        label = json.dumps({"label": label, "mask": f"{root}/{masks[0].name}"})
    return Row(escape_name(file.name), f"{root}/{file.name}", label, file.split, error=error)
