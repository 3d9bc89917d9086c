from collections import Counter

import pytest

from pixelrail.modules.evaluation.video_sources import merge_video_sources, widen_intervals
from pixelrail.schema.records.dataset import ImageRecord
from pixelrail.schema.records.evaluation import Comparison, Scores


def merge_names(names):
    images = [ImageRecord(id=name, name=name, label="a", split="test") for name in names]
    return merge_video_sources({name: name for name in names}, images)


def test_merge_video_sources_gives_one_source_per_video():
    names = [f"a/{video}.mp4#t={time}.0" for video in range(20) for time in range(5)]
    assert list(Counter(merge_names(names).values()).values()) == [5] * 20


def test_merge_video_sources_divides_few_videos_by_time():
    sources = merge_names([f"{video}.mp4#t={time}.5" for video in "ab" for time in range(30)])
    assert len(set(sources.values())) == 20
    assert sources["a.mp4#t=9.5"] == sources["a.mp4#t=11.5"] != sources["a.mp4#t=12.5"]


def test_merge_video_sources_keeps_images():
    names = ["a.jpg", "b.jpg#t=1", "c.mp4#t=x.jpg"]
    assert merge_names(names) == dict(zip(names, names, strict=True))


def test_merge_video_sources_keeps_near_duplicates_together():
    names = [f"a.mp4#t={time}.0" for time in range(30)]
    images = [ImageRecord(id=name, name=name, label="a", split="test") for name in names]
    assert len(set(merge_video_sources(dict.fromkeys(names, "one"), images).values())) == 1


def test_widen_intervals_counts_whole_videos():
    fields = {"metric": "accuracy", "trivial": 0.5, "by_class": {}, "support": {}}
    scores = Scores(image_count=60, value=1, low=0.84, high=1, **fields)
    sources = {f"{video} {time}": video for video in "abc" for time in range(20)}
    widened = widen_intervals(Comparison(candidate=scores, champion=scores), sources)
    assert widened.candidate.low == widened.champion.low == pytest.approx(3 / (3 + 1.96**2))
    assert (widened.candidate.high, widened.shared) == (1, None)
