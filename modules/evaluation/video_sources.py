"""Count the frames of a test video as one source, since they are not independent."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from pixelrail.data.video.rows import parse_frame_name
from pixelrail.modules.evaluation.intervals import compute_wilson_interval
from pixelrail.schema.records.dataset import ImageRecord
from pixelrail.schema.records.evaluation import Comparison, Scores

# With fewer sources, a good model could fail the test against chance.
MIN_SOURCE_COUNT = 20


def merge_video_sources(
    sources: Mapping[str, str], images: Iterable[ImageRecord], min_count: int = MIN_SOURCE_COUNT
) -> dict[str, str]:
    """Return `sources`, which is by image id, with one source id per video.

    If there are fewer than `min_count` videos, each is divided into consecutive parts.
    """
    videos: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
    for image in images:
        if image.id in sources and (frame := parse_frame_name(image.name)):
            videos[frame.video].append((frame.time, image.id))
    parts: dict[str, str] = {}  # by source id, so that near duplicates stay together
    for video, frames in sorted(videos.items()):
        part_count = math.ceil(min_count / len(videos))
        for index, (_, image_id) in enumerate(sorted(frames)):
            parts.setdefault(sources[image_id], f"{video} {index * part_count // len(frames)}")
    return {image_id: parts.get(source, source) for image_id, source in sources.items()}


def widen_intervals(comparison: Comparison, sources: Mapping[str, str]) -> Comparison:
    """Extend each confidence interval to that of `sources`, in which no video is divided."""
    source_sizes = Counter(sources.values()).values()

    def widen_interval(scores: Scores) -> Scores:
        low, high = compute_wilson_interval(scores.value, source_sizes)
        return scores.model_copy(
            update={"low": min(low, scores.low), "high": max(high, scores.high)}
        )

    update = {key: widen_interval(value) for key, value in comparison if isinstance(value, Scores)}
    return comparison.model_copy(update=update)
