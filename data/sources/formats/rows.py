"""Convert annotated images to the rows of one task: boxes, masks or labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pixelrail.data.annotations.boxes import BOXES, Box, BoxAnnotation
from pixelrail.data.annotations.run_lengths import compute_bounds
from pixelrail.data.annotations.shapes import BACKGROUND_LABEL, IGNORE_LABEL, RegionAnnotation
from pixelrail.data.sources.formats.base import AnnotatedImage
from pixelrail.data.sources.label_lists import encode_labels
from pixelrail.data.sources.listing import escape_name
from pixelrail.schema.errors import MissingFileError, UnlabeledImageError
from pixelrail.schema.records.dataset import Row

type _Encoder = Callable[[AnnotatedImage], str]


def list_annotation_names(images: Sequence[AnnotatedImage]) -> list[str]:
    """Return the kinds of annotation that `images` can give, with the default first."""
    kinds = [shape.kind for image in images for shape in image.shapes]
    box_count = kinds.count("box")
    labels = ["label"] if any(image.tags for image in images) else []
    if box_count == len(kinds):
        return [BOXES, *labels] if kinds else labels or [BOXES]
    return [*((BOXES, "mask") if box_count > len(kinds) / 2 else ("mask", BOXES)), *labels]


def create_rows(root: str, images: Sequence[AnnotatedImage], annotation_name: str) -> Iterator[Row]:
    encode_annotation = _create_encoder(images, annotation_name)
    # One split alone, such as that of `instances_val2017.json`, is the whole dataset.
    usable = (each for each in images if (each.path or each.content) and not each.error)
    has_splits = len({image.split for image in usable}) > 1
    for original in images:
        image, annotation = replace(original), None
        if not (image.error or image.path or image.content):
            image.error = MissingFileError(
                f"{image.origin} annotates an image that is not under {escape_name(root)}. Move "
                "the image there, or add its name to data.exclude."
            )
        with image.record_errors():
            annotation = None if image.error else encode_annotation(image)
        name = (image.path or "").removeprefix(f"{root}/")
        name = name or (image.reference if image.is_listed else image.file)
        yield Row(
            escape_name(name or image.file),
            image.path or image.content or "",
            annotation,
            image.split if has_splits else None,
            image.group,
            error=image.error,
        )


def _create_encoder(images: Sequence[AnnotatedImage], annotation_name: str) -> _Encoder:
    declared = {name for names in {each.categories for each in images} for name in names}
    used = {shape.label for image in images for shape in image.shapes}
    unused = tuple(sorted(declared - used))
    has_lists = any(len(set(image.tags)) > 1 for image in images)

    def encode_annotation(image: AnnotatedImage) -> str:
        if annotation_name == "label":
            if not (image.tags or (has_lists and not image.shapes)):
                raise UnlabeledImageError(f"The image has no {image.format_name} tag. Excluded.")
            return encode_labels(image.tags) if has_lists else image.tags[0]
        if image.has_unsupported_shapes and not image.shapes:
            raise UnlabeledImageError(
                f"The image has only {image.format_name} shapes that are neither boxes nor "
                "regions, such as keypoints. Excluded."
            )
        if annotation_name == BOXES:
            return BoxAnnotation(
                _list_boxes(image), image.size, image.is_normalized, unused
            ).to_json()
        return RegionAnnotation(
            image.shapes, image.size, image.is_normalized, image.origin
        ).to_text()

    return encode_annotation


def _list_boxes(image: AnnotatedImage) -> tuple[Box, ...]:
    """Return one box per object, around all its parts."""
    boxes: dict[object, Box] = {}
    for index, shape in enumerate(image.shapes):
        if shape.label in (IGNORE_LABEL, BACKGROUND_LABEL):
            continue
        x1, y1, x2, y2 = compute_bounds(shape, image.is_normalized)
        is_part = shape.instance is not None and shape.kind != "box"  # a box is a whole object
        key = (shape.label, shape.instance) if is_part else index
        if box := boxes.get(key):
            x1, y1, x2, y2 = min(x1, box.x1), min(y1, box.y1), max(x2, box.x2), max(y2, box.y2)
        boxes[key] = Box(shape.label, x1, y1, x2, y2, shape.is_crowd)
    return tuple(boxes.values())
