import numpy as np
import pytest

from pixelrail.modules.evaluation.comparison import PairedAccumulator, PairedResult
from pixelrail.modules.evaluation.variant_rules import find_drop_from_float32
from pixelrail.modules.tasks.classification.evaluation import evaluate_label
from pixelrail.modules.tasks.registry import get_task
from pixelrail.modules.tasks.segmentation.evaluation import evaluate_mask
from pixelrail.schema.config.sections import GateConfig


def compare_results(task, pairs):
    accumulator = PairedAccumulator(get_task(task).evaluation)
    for variant, float32 in pairs:
        accumulator.add(PairedResult(variant, variant, float32))
    return accumulator.compute_comparison()


def compare_labels(images):
    """Each image is three letters: its class, the variant's prediction and float32's."""
    pairs = (
        [evaluate_label(str(index), truth, label, 0.9, False) for label in labels]
        for index, (truth, *labels) in enumerate(images)
    )
    return compare_results("classify", pairs)


@pytest.mark.parametrize(
    ("image_count", "worse_count", "better_count", "is_excluded"),
    [
        (30, 2, 0, False),
        (30, 3, 0, True),
        (30, 4, 1, True),
        (400, 2, 0, False),
        (400, 3, 0, True),
        (400, 8, 5, False),
        (400, 40, 31, True),
        (1000, 5, 0, False),  # significant, but within half a point
        (1000, 6, 0, True),
        (30, 0, 9, False),
    ],
)
def test_find_drop_from_float32_separates_noise_from_loss(
    image_count, worse_count, better_count, is_excluded
):
    images = ["aba"] * worse_count + ["aab"] * better_count
    images += (["aaa", "bbb"] * image_count)[: image_count - len(images)]
    reason = find_drop_from_float32(compare_labels(images), {}, GateConfig())
    assert bool(reason) == is_excluded
    assert not reason or f"{worse_count} worse, {better_count} better" in reason


def test_find_drop_from_float32_detects_collapse_hidden_by_gains():
    overall = compare_labels(["aaa"] * 90 + ["aab"] * 4 + ["bab"] * 4)
    assert "The class b collapsed" in find_drop_from_float32(overall, {}, GateConfig())


def test_find_drop_from_float32_checks_only_gated_slices():
    overall = compare_labels(["aaa", "bbb"] * 50 + ["aab"] * 4 + ["aba"] * 4)
    slices = {"camera=night": compare_labels(["aba"] * 4)}
    assert find_drop_from_float32(overall, slices, GateConfig()) is None
    assert "camera=night" in find_drop_from_float32(overall, slices, GateConfig(slices=["camera"]))


@pytest.mark.parametrize(("lost_row_count", "is_excluded"), [(1, False), (20, True)])
def test_find_drop_from_float32_detects_large_loss_on_one_mask(lost_row_count, is_excluded):
    truth = np.repeat([[1], [0]], 50, 0).repeat(100, 1)
    damaged = truth * (np.arange(100) >= lost_row_count)[:, None]
    pairs = (
        [evaluate_mask(str(index), truth, "ab", mask, "ab") for mask in (variant, truth)]
        for index, variant in enumerate([damaged, truth, truth, truth])
    )
    reason = find_drop_from_float32(compare_results("segment", pairs), {}, GateConfig())
    assert bool(reason) == is_excluded
