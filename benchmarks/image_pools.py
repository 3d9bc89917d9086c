"""Generate datasets of any size from a fixed set of source images."""

import csv
import itertools
import os
import random
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image, ImageChops, JpegImagePlugin

from pixelrail.runtime.concurrency import count_cores

LINKS_PER_BATCH = 5000
BLOCK_SIZE = 16  # pixels; a cyclic shift by whole blocks keeps a JPEG's size and decode time
FAST_SAVE_OPTIONS = {".png": {"compress_level": 1}, ".webp": {"method": 0, "quality": 90}}
FORTY_MEGAPIXELS = (7744, 5160)


@dataclass(frozen=True)
class ImagePool:
    """A sequence of distinct labeled images: the sources, then cyclic shifts of them."""

    sources: Sequence[tuple[Path, str]]
    cache_directory: Path  # persistent, because generating the images is slow
    suffix: str = ".jpg"

    def write_dataset(self, directory: Path, count: int) -> Path:
        """Hard-link the first `count` images into `directory`, one subdirectory per class."""
        self.cache_directory.mkdir(parents=True, exist_ok=True)
        # In batches, because a measured command inherits this process's peak RSS.
        for indices in itertools.batched(range(count), LINKS_PER_BATCH, strict=False):
            jobs = []
            for variant, source_index in (divmod(index, len(self.sources)) for index in indices):
                source, label = self.sources[source_index]
                file = self.cache_directory / f"{source.stem}-{variant}{self.suffix}"
                jobs.append((source, variant, file, directory / label / file.name))
            _run_in_processes(_link_image, jobs)
        return directory


def load_trash_pool(directory: Path, cache_directory: Path, suffix: str) -> ImagePool:
    """Return TrashNet in shuffled order, so that any prefix is a random sample."""
    paths = sorted(directory.glob("*/*.jpg"))
    random.Random(0).shuffle(paths)
    return ImagePool([(path, path.parent.name) for path in paths], cache_directory, suffix)


def load_pets_pool(directory: Path, cache_directory: Path, suffix: str) -> ImagePool:
    with (directory / "breeds.csv").open() as manifest:
        sources = [(directory / row["path"], row["label"]) for row in csv.DictReader(manifest)]
    random.Random(0).shuffle(sources)
    return ImagePool(sources, cache_directory, suffix)


def load_camera_pool(directory: Path, cache_directory: Path, suffix: str) -> ImagePool:
    paths = sorted(directory.iterdir())
    sources = [(path, ("even", "odd")[index % 2]) for index, path in enumerate(paths)]
    return ImagePool(sources, cache_directory, suffix)


def make_many_class_pool(pool: ImagePool, class_count: int) -> ImagePool:
    return replace(pool, sources=[(path, path.stem) for path, _ in pool.sources[:class_count]])


def write_large_masks(data: Path, directory: Path, count: int) -> Path:
    """Write `count` Oxford-IIIT Pet images and trimaps, upscaled to 40 megapixels."""
    with (data / "pets/trimaps.csv").open() as manifest:
        rows = random.Random(0).sample(list(csv.DictReader(manifest)), count)
    jobs = [
        (data / "pets" / row[column], directory / kind / Path(row[column]).name, resampling)
        for row in rows
        for column, kind, resampling in (
            ("path", "images", Image.Resampling.BILINEAR),
            ("mask", "masks", Image.Resampling.NEAREST),
        )
    ]
    _run_in_processes(_upscale_image, jobs)
    return directory


def _run_in_processes(function: Callable[..., None], arguments: Sequence[tuple]) -> None:
    """Decode in subprocesses, because a measured command inherits this process's peak RSS."""
    with ProcessPoolExecutor(count_cores()) as workers:
        list(
            workers.map(
                function, *zip(*arguments, strict=True), chunksize=len(arguments) // 256 + 1
            )
        )


def _link_image(source: Path, variant: int, file: Path, link: Path) -> None:
    if not file.exists():
        temporary_file = file.with_stem(f".{file.stem}")
        if variant == 0 and file.suffix == source.suffix.lower():
            shutil.copyfile(source, temporary_file)
        else:
            _shift_image(source, variant, temporary_file)
        temporary_file.rename(file)
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.exists():
        os.link(file, link)


def _shift_image(source: Path, variant: int, target: Path) -> None:
    with Image.open(source) as image:
        rows, columns = image.height // BLOCK_SIZE, image.width // BLOCK_SIZE
        offsets = random.Random(source.name).sample(range(1, rows * columns), rows * columns - 1)
        down, right = divmod(offsets[variant], columns)
        jpeg_options = {
            "qtables": image.quantization,
            "subsampling": JpegImagePlugin.get_sampling(image),
        }
        shifted = ImageChops.offset(image, right * BLOCK_SIZE, down * BLOCK_SIZE)
        shifted.save(target, **FAST_SAVE_OPTIONS.get(target.suffix, jpeg_options))


def _upscale_image(source: Path, target: Path, resampling: Image.Resampling) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with Image.open(source) as image:
        image.resize(FORTY_MEGAPIXELS, resampling).save(target)
