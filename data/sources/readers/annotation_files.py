"""Read the export of an annotation tool. `formats/` has the parser of each format."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from pixelrail.data.sources.exclusion import Exclusion
from pixelrail.data.sources.formats.base import AnnotatedImage, DatasetFiles
from pixelrail.data.sources.formats.box_table import is_box_table
from pixelrail.data.sources.formats.pairing import is_role_directory
from pixelrail.data.sources.formats.registry import FORMAT_NAMES
from pixelrail.data.sources.formats.rows import create_rows, list_annotation_names
from pixelrail.data.sources.formats.yolo_config import YAML_SUFFIXES, list_dataset_roots
from pixelrail.data.sources.label_lists import LABELS
from pixelrail.data.sources.listing import MANIFEST_SUFFIXES, escape_name
from pixelrail.data.sources.readers.base import DataDirectory, Reading
from pixelrail.data.sources.readers.good_and_defective import ANNOTATION_NAME as VERDICT
from pixelrail.data.sources.source import ListedSource
from pixelrail.data.targets import TargetFormat
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import DataRejectedError, UnlabeledImageError
from pixelrail.schema.records.dataset import Row

ANNOTATION_SUFFIXES = (".json", ".xml", *YAML_SUFFIXES)
ANNOTATION_DIRECTORY = re.compile(r"(?i)(\w+[_-])?(ann(ot\w*|s)?|labels?|xmls?|jsons?)")
MASK_DIRECTORY = re.compile(r"(?i)(.*/)?masks?/")
MIN_ANNOTATED_FRACTION = 0.9  # with fewer, the images' directories may be classes


def read_annotation_files(directory: DataDirectory) -> Reading | None:
    if not (images := directory.annotated_images):
        return None
    requested = _get_requested_name(directory)
    if requested in (None, "mask") and _has_mask_files(directory):
        return None
    if _is_mask_manifest(directory, requested):
        return None
    names = directory.annotated_names
    covers_images = len(names) >= MIN_ANNOTATED_FRACTION * len(directory.images) or (
        bool(names) and all(map(is_role_directory, set(map(posixpath.dirname, names))))
    )
    files = {image.file for image in images}
    has_manifest = any(
        table not in files and table in directory.manifests and not _is_box_table(directory, table)
        for table in directory.tables
    )
    description = f"{images[0].format_name} annotations, such as {escape_name(images[0].file)}"
    return Reading(_create_source(directory), description, covers_images and not has_manifest)


def open_annotation_file(
    path: str, config: Config, formats: Sequence[TargetFormat], exclusion: Exclusion
) -> ListedSource | None:
    """Return None if `path` is a manifest, or has a suffix that no annotation format has."""
    parent, name = posixpath.split(path)
    is_table = name.lower().endswith(MANIFEST_SUFFIXES)
    if not (is_table or name.lower().endswith(ANNOTATION_SUFFIXES)):
        return None
    file = DatasetFiles(parent, [], [], name)
    if is_table and not is_box_table(file.read_head(name)):
        return None
    for root in _list_roots(file):
        directory = DataDirectory(root, formats, exclusion, config, posixpath.relpath(path, root))
        if directory.annotated_names:
            break
    if not directory.annotated_images:
        raise DataRejectedError(
            f"{path} is not a {FORMAT_NAMES} file, or annotates no image. Keep the images, and "
            f"for YOLO their labels, under {parent}."
        )
    requested = _get_requested_name(directory)
    if is_table and (requested == "label" or _is_mask_manifest(directory, requested)):
        return None
    return _create_source(directory)


def _list_roots(file: DatasetFiles) -> Iterator[str]:
    """Yield the directories that may contain the images of the selected file."""
    yield file.root
    if ANNOTATION_DIRECTORY.fullmatch(posixpath.basename(file.root)):
        yield posixpath.dirname(file.root)
    yield from list_dataset_roots(file)


def _get_requested_name(directory: DataDirectory) -> str | None:
    """Return the kind of annotation that the `task` setting needs, or None for `auto`."""
    if (targets := directory.formats[0]).task_name != directory.config.task:
        return None
    return "label" if targets.annotation_name == LABELS else targets.annotation_name


def _has_mask_files(directory: DataDirectory) -> bool:
    """Return whether there are masks too, as in VOC's `SegmentationClass`.

    JPEGs are previews of the annotations, unless they are in `masks/` and those are only boxes.
    """
    has_regions = "mask" in list_annotation_names(directory.annotated_images)
    candidates = {
        name
        for name in set(directory.images) - directory.annotated_names
        if not name.lower().endswith((".jpg", ".jpeg"))
        or (MASK_DIRECTORY.match(name) and not has_regions)
    }
    if not (candidates and (layout := directory.mask_layout) and layout.evidence != "possible"):
        return False
    keys = {image.key for image in layout.images if image.name in directory.annotated_names}
    return any(mask.name in candidates and mask.key in keys for mask in layout.masks)


def _is_mask_manifest(directory: DataDirectory, requested: str | None) -> bool:
    """Return whether the boxes are extra columns of a manifest of masks."""
    name = directory.annotated_images[0].file
    if requested not in (None, "mask") or not name.lower().endswith(MANIFEST_SUFFIXES):
        return False
    try:
        return directory.open_table(name).targets.annotation_name == "mask"
    except DataRejectedError:
        return False


def _is_box_table(directory: DataDirectory, name: str) -> bool:
    return is_box_table(DatasetFiles(directory.root, [], []).read_head(name))


def _select_annotation_name(directory: DataDirectory) -> str:
    images, requested = directory.annotated_images, _get_requested_name(directory)
    available = list_annotation_names(images)
    has_verdicts = requested == VERDICT and "label" in available
    # Another reader could take the images of an export that nobody has reviewed for good ones.
    is_pending = any(isinstance(each.error, UnlabeledImageError) for each in images)
    is_empty = not any(each.shapes or each.tags for each in images)
    if requested and (requested in available or has_verdicts or (is_pending and is_empty)):
        return requested
    return available[0]


def _create_source(directory: DataDirectory) -> ListedSource:
    root, images = directory.root, directory.annotated_images
    annotation_name = _select_annotation_name(directory)
    rows = create_rows(root, images, "label" if annotation_name == VERDICT else annotation_name)
    included = [row for row in rows if not directory.exclusion.matches_row(row, root)]
    targets = next(each for each in directory.formats if each.annotation_name == annotation_name)
    excluded = _list_unannotated(directory, images) + directory.broken_links
    return ListedSource("folder", targets, included + excluded)


def _list_unannotated(directory: DataDirectory, images: Sequence[AnnotatedImage]) -> list[Row]:
    """Report the images that no annotation describes, unless `data.path` selects one file."""
    if directory.selected_file == images[0].file:
        return []
    remedy = "list it" if images[0].is_listed else "add its annotation file"
    error = UnlabeledImageError(
        f"The image has no {images[0].format_name} annotation, so it is excluded. If it shows no "
        f"object, {remedy} without objects."
    )
    return [
        Row(escape_name(name), f"{directory.root}/{name}", error=error)
        for name in directory.images
        if name not in directory.annotated_names
    ]
