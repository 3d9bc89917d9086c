"""Predict on one image by windows, and write the TIFF mask of a large or georeferenced image."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator

from PIL import Image
from upath import UPath

from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.rasters.georeferencing import read_georeferencing
from pixelrail.data.rasters.mask_writer import MaskWriter, is_unmodified_mask
from pixelrail.data.rasters.sources import RasterSource, open_raster
from pixelrail.data.rasters.windows import Size
from pixelrail.modules.tasks.registry import get_task
from pixelrail.modules.tasks.window_merger import MaskSink
from pixelrail.runtime.filesystem import open_atomically
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import ImageTooLargeError, UsageError
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.serving.loaded_model import LoadedModel
from pixelrail.serving.predictions import Prediction
from pixelrail.serving.rasters.predictor import predict_raster

_PREVIEW_SETTINGS = {"limits": Limits(), "preprocessing": PreprocessingSpec()}


def predict_file(
    model: LoadedModel,
    path: str,
    mask_paths: Iterable[UPath] | None = None,
    threshold: float | None = None,
    with_overlay: bool = False,
) -> tuple[Prediction, UPath | None, Image.Image | None]:
    """Return the prediction, the first of `mask_paths` that could be written, and an overlay."""
    card, overlay = model.card, None
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(open_raster(path, card.limits, card.preprocessing))
        _require_tiles(card, source)
        mask_path, write_mask = None, None
        if mask_paths is not None:
            mask_path = _select_mask_path(mask_paths, path)
            write_mask = stack.enter_context(_open_mask(mask_path, path, source.size))
        result = predict_raster(model, source, threshold, write_mask)
        if with_overlay:
            pixels, preview = result.create_preview()
            content = encode_png(Image.fromarray(pixels), compress_level=0)
            # The limits were for the image, and the preview is already sRGB.
            preview_card = card.model_copy(update=_PREVIEW_SETTINGS)
            overlay = preview.format.render_overlay(content, preview.to_outputs(), preview_card)
    return result.prediction, mask_path, overlay


def write_georeferenced_mask(
    prediction: Prediction, card: ModelCard, path: str, mask_paths: Iterable[UPath]
) -> UPath:
    """Write the mask that any model predicted for the whole GeoTIFF at `path`."""
    mask_path, predictions = _select_mask_path(mask_paths, path), get_task(card.task).predictions
    with (
        open_raster(path, card.limits, card.preprocessing) as source,
        _open_mask(mask_path, path, source.size) as write_mask,
    ):
        is_valid = source.read_visible(source.extent)[1]
        merger = predictions.create_merger(card, source.size, source.overview_step, write_mask)
        merger.add_window(source.extent, source.extent, prediction.to_outputs(), is_valid)
    return mask_path


def _require_tiles(card: ModelCard, source: RasterSource) -> None:
    if card.preprocessing.tile:
        return
    remedy = "Downscale the image, or train with higher `limits`"
    if get_task(card.task).targets.supports_blocks:
        remedy += ", or with `preprocess.tile`"
    raise ImageTooLargeError(
        f"Reading this image of {source.size[1]}x{source.size[0]} pixels by regions needs a model "
        f"that predicts on tiles. {remedy}."
    )


def _select_mask_path(candidates: Iterable[UPath], image_path: str) -> UPath:
    for path in candidates:
        if not (path.exists() or path.is_symlink()):
            return path
        if path.is_file():
            with path.open("rb") as file:
                if is_unmodified_mask(file, image_path):
                    return path
    raise UsageError(f"{path} exists, and is not a mask predicted for {image_path}. Remove it.")


@contextlib.contextmanager
def _open_mask(path: UPath, image_path: str, size: Size) -> Iterator[MaskSink]:
    """The file appears on a normal exit."""
    with tempfile.TemporaryFile() as store:
        writer = MaskWriter(size, read_georeferencing(image_path), store)
        yield writer.add_window
        with open_atomically(path, image_path) as file:
            writer.write_file(file, image_path)
