"""Recognize video files by name, and read them only if PyAV is installed."""

import importlib.util
import posixpath
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from upath import UPath

from pixelrail.data.sources.listing import find_image_paths, is_image, walk_files
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError, UsageError
from pixelrail.schema.extras import format_install_hint

if TYPE_CHECKING:
    import numpy as np

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf"}
)
OVERLAY_SUFFIX = ".overlay.mp4"  # of the output of `predict --overlays`
UNLABELED_DIRECTORIES = ("video/", "videos/")


class Frame(NamedTuple):
    index: int  # type: ignore[assignment]  # from 0, among all frames
    time: float  # seconds since the first frame
    pixels: "np.ndarray"  # oriented sRGB [height, width, 3] uint8


def is_video(path: str) -> bool:
    """Return whether `path` has a video suffix. The file is validated when it is read."""
    return posixpath.splitext(path)[1].lower() in VIDEO_SUFFIXES


def is_input_video(path: str) -> bool:
    return is_video(path) and not path.endswith(OVERLAY_SUFFIX)


def require_video_extra(path: str) -> None:
    if not importlib.util.find_spec("av"):
        raise UsageError(f"{path} is a video, which needs PyAV. {format_install_hint('video')}")


def read_frames_or_error(
    path: str, limits: Limits, fps: float | None
) -> Iterator[Frame | InvalidImageError]:
    """Like `read_frames`, but yield its error as the last item."""
    require_video_extra(path)
    from pixelrail.data.video.reader import read_frames

    try:
        yield from read_frames(path, limits, fps)
    except InvalidImageError as error:
        yield type(error)(*error.args)  # a traceback would keep the decoder alive


def find_input_paths(
    path: str, has_fps: bool, skipped_videos: set[str] | None = None
) -> Iterator[str]:
    """Yield a file as given, or a directory's images and videos.

    A stray video would outnumber the images with its frames. So without `has_fps`, a directory
    that has images yields only those, and its videos are added to `skipped_videos`.
    """
    if not UPath(path).is_dir():
        yield path
        return
    includes_videos = has_fps or next(find_image_paths([path]), None) is None
    for file in (posixpath.join(path, name) for name in walk_files(path)):
        if is_image(file) or (includes_videos and is_input_video(file)):
            yield file
        elif skipped_videos is not None and is_input_video(file):
            skipped_videos.add(file)


def select_class_videos(
    images: Sequence[str], other_files: Sequence[str], has_annotation_files: bool
) -> list[str]:
    """Return the videos of a data directory that may be in a class directory.

    In a data set of images, a directory of only videos is no class if it is named `videos`, or if
    masks or a manifest annotate the images.
    """
    videos = [name for name in other_files if "/" in name and is_input_video(name)]
    if not (videos and images):
        return videos
    image_directories = set(map(posixpath.dirname, images))
    return [
        name
        for name in videos
        if posixpath.dirname(name) in image_directories
        or not (has_annotation_files or name.lower().startswith(UNLABELED_DIRECTORIES))
    ]
