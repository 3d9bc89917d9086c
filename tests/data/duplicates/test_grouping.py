from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from image_datasets import (
    AUGMENTATIONS,
    draw_scene,
    encode_image,
    make_class_files,
    make_config,
    make_image,
    write_files,
)
from PIL import Image, ImageEnhance

from pixelrail.data.audit.auditor import audit_data
from pixelrail.data.duplicates.file_names import find_sequences, parse_name
from pixelrail.modules.tasks.registry import list_target_formats

CLASSES = ("cat", "dog")


def audit_files(directory, files):
    return audit_data(make_config(write_files(directory, files)), list_target_formats())


def collect_splits(result, get_key):
    splits = defaultdict(set)
    for accepted in result.accepted.values():
        splits[get_key(accepted.image.name)].add(accepted.split)
    return splits


def get_finding_kinds(result):
    return {finding.kind for finding in result.audit.findings}


def draw_panning_frames(seed, count):
    panorama = Image.new("RGB", (1200, 120))
    for index in range(8):
        panorama.paste(draw_scene(100 * seed + index, (150, 120)), (150 * index, 0))
    return [encode_image(panorama.crop((12 * i, 0, 12 * i + 160, 120))) for i in range(count)]


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_audit_keeps_augmented_copies_in_one_split(tmp_path, augmentation):
    files = {}
    for seed in range(30):
        image = draw_scene(seed, (200, 150))
        files[f"{CLASSES[seed % 2]}/{seed}-a.jpg"] = encode_image(image)
        files[f"{CLASSES[seed % 2]}/{seed}-b.jpg"] = encode_image(
            AUGMENTATIONS[augmentation](image)
        )
    result = audit_files(tmp_path, files)
    splits = collect_splits(result, lambda name: name.partition("-")[0])
    assert [len(each) for each in splits.values()] == [1] * 30
    assert len(result.accepted) == 60 and result.audit.counts.test >= 8
    assert len({accepted.source_id for accepted in result.accepted.values()}) == 30


def test_audit_groups_roboflow_copies_by_name(tmp_path):
    files = {
        f"{CLASSES[seed % 2]}/IMG_{seed}_jpg.rf.{copy:032x}.jpg": make_image(3 * seed + copy)
        for seed in range(30)
        for copy in range(3)
    }
    splits = collect_splits(audit_files(tmp_path, files), lambda name: name.partition(".rf.")[0])
    assert [len(each) for each in splits.values()] == [1] * 30


def test_audit_keeps_exposures_together_and_in_test(tmp_path):
    files = {
        f"{CLASSES[seed % 2]}/exposure{level}-{seed}.jpg": encode_image(
            ImageEnhance.Brightness(draw_scene(seed, (200, 150)))
            .enhance(0.3 + 0.25 * level)
            .crop((2 * level, 0, 200, 150 - level))
        )
        for seed in range(40)
        for level in range(5)
    }
    result = audit_files(tmp_path, files)
    splits = collect_splits(result, lambda name: name.partition("-")[2])
    assert [len(each) for each in splits.values()] == [1] * 40
    tested = Counter(
        accepted.image.label for accepted in result.accepted.values() if accepted.split == "test"
    )
    assert tested == {"cat": 15, "dog": 15}


@pytest.mark.parametrize("pattern", ["clip{}_frame{:04}.jpg", "take{}/{}.jpg"])
def test_audit_keeps_video_frames_in_one_split(tmp_path, pattern):
    videos, files = {}, {}
    for seed in range(6):
        for index, frame in enumerate(draw_panning_frames(seed, 20)):
            name = f"{CLASSES[seed % 2]}/{pattern.format(seed, index)}"
            videos[name], files[name] = seed, frame
    result = audit_files(tmp_path, files)
    assert [len(each) for each in collect_splits(result, videos.get).values()] == [1] * 6
    assert result.audit.ok and "video_frames" in get_finding_kinds(result)


def test_audit_cuts_a_single_video_into_consecutive_parts(tmp_path):
    files = {
        f"{name}/frame{index:03}.jpg": frame
        for seed, name in enumerate(CLASSES)
        for index, frame in enumerate(draw_panning_frames(seed, 40))
    }
    result = audit_files(tmp_path, files)
    splits = [result.accepted[row].split for row in range(40)]
    assert splits[:28] == ["train"] * 28
    assert len(set(splits[28:34])) == len(set(splits[34:])) == 1
    assert result.audit.ok and "divided_video" in get_finding_kinds(result)


def test_audit_reports_a_video_that_given_splits_divide(tmp_path):
    files = {f"train/{name}": content for name, content in make_class_files(CLASSES).items()}
    for index, frame in enumerate(draw_panning_frames(7, 4)):
        files[f"{'test' if index % 2 else 'train'}/cat/a_frame{index}.jpg"] = frame
    assert {"split_group", "leak"} & get_finding_kinds(audit_files(tmp_path, files))


def test_audit_does_not_group_fixed_camera_images_as_video(tmp_path):
    files = {}
    for seed in range(80):
        image = draw_scene(seed % 2, (200, 150))
        image.paste(draw_scene(seed + 2, (24, 24)), (seed * 37 % 170, seed * 53 % 120))
        files[f"{CLASSES[seed % 2]}/{seed // 2:04}.jpg"] = encode_image(image)
    result = audit_files(tmp_path, files)
    assert get_finding_kinds(result) == set() and result.audit.counts.test >= 10


def test_audit_does_not_group_numbered_distinct_images(tmp_path):
    result = audit_files(tmp_path, make_class_files(per_class=40))
    assert get_finding_kinds(result) == set()


@pytest.mark.parametrize(
    ("name", "is_frame"),
    [
        ("a/clip_frame0003.jpg", True),
        ("clipFrame3.png", True),
        ("walk_mp4-12_jpg.rf.0123456789abcdef.jpg", True),
        ("a.tfrecord#7 (frame_2.jpg)", True),
        ("a.tfrecord#7", False),
        ("timeframe3.jpg", False),
        ("IMG_0003.jpg", False),
        ("frame.jpg", False),
    ],
)
def test_parse_name_recognizes_frames(name, is_frame):
    assert parse_name(name).is_frame == is_frame


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab/._#() 012frame\n"), unique=True))
def test_find_sequences_uses_each_name_at_most_once(names):
    indices = [index for each in find_sequences(list(map(parse_name, names))) for index in each]
    assert len(indices) == len(set(indices))
