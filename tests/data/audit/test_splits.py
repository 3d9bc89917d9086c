from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pixelrail.data.audit.splits import SplitMember, assign_splits

deterministic = settings(derandomize=True, deadline=None, database=None)
split_members = st.builds(
    SplitMember,
    id=st.uuids().map(str),
    stratum=st.sampled_from("abc"),
    split=st.sampled_from([None, None, "train", "eval", "test"]),
    group=st.none() | st.sampled_from("pqrstu"),
)


def make_members(count, **fields):
    return [SplitMember(f"{fields} {number}", **fields) for number in range(count)]


def compute_fractions(splits):
    return {split: count / len(splits) for split, count in Counter(splits).items()}


def test_assign_splits_gives_70_15_15():
    fractions = compute_fractions(assign_splits(make_members(10_000)))
    assert fractions == pytest.approx({"train": 0.7, "eval": 0.15, "test": 0.15}, abs=0.015)


def test_assign_splits_hash_is_stable():
    # The first 16 digits of each letter's `sha256sum`, modulo 100, are 50, 82, 87.
    assert assign_splits([SplitMember(letter) for letter in "afh"]) == ["train", "eval", "test"]


@pytest.mark.parametrize("split_name", ["test", "eval"])
def test_assign_splits_uses_only_held_out_split_as_test(split_name):
    splits = assign_splits(make_members(4000, split="train") + make_members(50, split=split_name))
    assert compute_fractions(splits[:4000]) == pytest.approx(
        {"train": 0.85, "eval": 0.15}, abs=0.02
    )
    assert set(splits[4000:]) == {"test"}


def test_assign_splits_divides_train_only_data_in_three():
    assert set(assign_splits(make_members(100, split="train"))) == {"train", "eval", "test"}


def test_assign_splits_puts_small_class_in_train():
    classes = [make_members(4, stratum=f"class {number}") for number in range(30)]
    assert set(assign_splits([member for members in classes for member in members])) == {"train"}


@deterministic
@given(st.lists(split_members))
def test_assign_splits_keeps_three_given_splits(members):
    members += [SplitMember(split, "a", split) for split in ("train", "eval", "test")]
    for member, split in zip(members, assign_splits(members), strict=True):
        assert member.split in (None, split)


@deterministic
@given(st.lists(split_members), st.randoms(use_true_random=False))
def test_assign_splits_is_independent_of_order(members, random):
    shuffled = random.sample(members, len(members))
    assert dict(zip(members, assign_splits(members), strict=True)) == dict(
        zip(shuffled, assign_splits(shuffled), strict=True)
    )


@deterministic
@given(st.lists(split_members))
def test_assign_splits_keeps_groups_together_and_trains_every_class(members):
    members = [member._replace(split=None) for member in members]
    assigned = list(zip(members, assign_splits(members), strict=True))
    in_groups = {(member.group, split) for member, split in assigned if member.group}
    assert len(in_groups) == len(dict(in_groups))
    assert {m.stratum for m, split in assigned if split == "train"} == {m.stratum for m in members}


def test_assign_splits_gives_unassigned_image_its_group_split():
    members = [SplitMember("a", split="test", group="g"), *make_members(20, group="g")]
    assert set(assign_splits(members)) == {"test"}


@deterministic
@given(st.lists(split_members))
def test_assign_splits_keeps_known_splits_when_images_are_added(added):
    before = make_members(20, stratum="a") + make_members(20, stratum="b")
    splits = assign_splits(before)
    known = [each._replace(known_split=split) for each, split in zip(before, splits, strict=True)]
    assert assign_splits(known + [each._replace(split=None) for each in added])[:40] == splits


@pytest.mark.parametrize("seed", range(10))
def test_assign_splits_balances_groups_in_each_class(seed):
    group_counts = {"common": 150, "rare": 14, "rarest": 6}
    grouped = [
        member
        for name, count in group_counts.items()
        for index in range(count)
        for member in make_members(6, stratum=name, group=f"{seed} {name} {index}")
    ]
    splits = assign_splits(grouped)
    for name in group_counts:
        class_splits = [
            split for each, split in zip(grouped, splits, strict=True) if each.stratum == name
        ]
        assert compute_fractions(class_splits) == pytest.approx(
            {"train": 0.7, "eval": 0.15, "test": 0.15}, abs=0.065
        )


@pytest.mark.parametrize("seed", range(10))
def test_assign_splits_tests_a_minority_class_of_five(seed):
    splits = assign_splits(
        make_members(5, stratum=f"defect {seed}") + make_members(95, stratum="good")
    )
    assert Counter(splits[:5]) == {"train": 3, "eval": 1, "test": 1}


def test_assign_splits_trains_on_a_dominant_group():
    for seed in range(20):
        splits = assign_splits(
            make_members(60, stratum="a", group=str(seed)) + make_members(40, stratum="a")
        )
        assert set(splits[:60]) == {"train"} and {"eval", "test"} <= set(splits)


def test_assign_splits_moves_a_leaking_known_group_to_train():
    leaking = [SplitMember(split, "a", group="g", known_split=split) for split in ("train", "test")]
    assert assign_splits(leaking + make_members(20, stratum="a"))[:2] == ["train", "train"]
