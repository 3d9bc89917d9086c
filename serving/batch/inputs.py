"""Expand the PATH arguments of `predict`: image and video files, directories and manifests."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from upath import UPath

from pixelrail.data.sources.listing import MANIFEST_SUFFIXES
from pixelrail.data.video.files import find_input_paths, is_video, require_video_extra
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.runtime.filesystem import is_local
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError


class BatchInput(NamedTuple):
    name: str  # as written in the argument or the manifest
    path: str | InvalidImageError  # an error if a manifest's row names no single file

    @property
    def is_video(self) -> bool:
        return isinstance(self.path, str) and is_video(self.path)


def is_manifest(path: str) -> bool:
    return path.lower().endswith(MANIFEST_SUFFIXES) and UPath(path).is_file()


def to_absolute(path: str) -> str:
    return (os.path.abspath(path) if is_local(UPath(path)) else path).rstrip("/")


class InputRoots:
    """The input directories, whose structure the output directories repeat."""

    def __init__(self, inputs: Iterable[str]) -> None:
        roots = (str(UPath(path).parent) if is_manifest(path) else path for path in inputs)
        self._roots = {to_absolute(root) for root in roots if UPath(root).is_dir()}

    def get_relative_path(self, absolute_path: str) -> PurePosixPath:
        roots = [root for root in self._roots if absolute_path.startswith(f"{root}/")]
        root = min(roots, key=len, default=absolute_path.rpartition("/")[0])
        return PurePosixPath(absolute_path.removeprefix(f"{root}/"))

    def list_output_paths(
        self, directory: UPath, absolute_path: str, suffix: str
    ) -> Iterator[UPath]:
        """Return the endless paths for an input's output file, in order of preference."""
        relative = self.get_relative_path(absolute_path)
        numbered_stems = (f"{relative.name}.{number}" for number in itertools.count(2))
        stems = itertools.chain([relative.stem, relative.name], numbered_stems)
        return (directory / str(relative.parent / (stem + suffix)) for stem in stems)


class BatchInputs:
    """Each manifest is read once. Each iteration lists the directories again, in bounded memory."""

    def __init__(
        self, paths: Sequence[str], is_output: Callable[[str], bool], fps: float | None = None
    ) -> None:
        self._paths, self._is_output, self._fps = paths, is_output, fps
        self.skipped_videos: set[str] = set()  # see `find_input_paths`
        self._manifests = {path: _read_manifest(path) for path in paths if is_manifest(path)}

    def __iter__(self) -> Iterator[BatchInput]:
        for argument in self._paths:
            if argument in self._manifests:
                yield from self._manifests[argument]
                continue
            for path in find_input_paths(argument, self._fps is not None, self.skipped_videos):
                if not self._is_output(path):
                    yield BatchInput(path, path)

    def count_inputs(self, limits: Limits) -> tuple[int, int]:
        """Return the number of images, and the estimated number of video frames."""
        image_count = frame_count = 0
        for item in self:
            if not item.is_video:
                image_count += 1
                continue
            require_video_extra(item.name)
            from pixelrail.data.video.reader import estimate_frame_count

            frame_count += estimate_frame_count(str(item.path), limits, self._fps)
        return image_count, frame_count


def _read_manifest(path: str) -> list[BatchInput]:
    from pixelrail.data.sources.manifest import read_image_column

    absolute_path = path if "://" in path else str(UPath(path).absolute())
    return [BatchInput(*row) for row in read_image_column(absolute_path, list_target_formats())]
