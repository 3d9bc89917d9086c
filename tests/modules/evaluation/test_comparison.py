from dataclasses import replace

import numpy as np

from pixelrail.modules.evaluation.comparison import PairedAccumulator, PairedResult
from pixelrail.modules.tasks.classification.evaluation import evaluate_label
from pixelrail.modules.tasks.registry import get_task
from pixelrail.modules.tasks.segmentation.evaluation import evaluate_mask


def test_paired_result_sums_pixels_of_merged_mask_classes():
    truth = np.array([[0, 1, 1, 1]])
    candidate = evaluate_mask("0", truth, "ab", truth, "ab")
    champion = evaluate_mask("0", truth, "ab", np.array([[0, 1, 2, 2]]), "abc")
    pair = PairedResult.from_results(candidate, champion, {"a": "a", "b": "b", "c": "b"})
    assert pair.champion.cells == {("a", "a"): 1, ("b", "b"): 3}


def test_paired_accumulator_merges_source_split_across_workers():
    def make_pair(id, candidate, champion):
        results = (evaluate_label(id, "a", item, 1, False) for item in (candidate, champion))
        return PairedResult.from_results(
            *(replace(item, source_id="s") for item in results), {"a": "a", "b": "b"}
        )

    evaluation = get_task("classify").evaluation
    first, second = PairedAccumulator(evaluation), PairedAccumulator(evaluation)
    first.add(make_pair("2", "a", "b"))
    second.add(make_pair("1", "b", "a"))
    first.merge(second)
    comparison = first.compute_comparison()
    assert (comparison.changes.worse, comparison.changes.better) == (0, 0)
    assert comparison.candidate.source_confusion == (("a", "b", 1),)
