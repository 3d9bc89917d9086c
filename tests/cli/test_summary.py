from types import SimpleNamespace

import numpy as np
import pytest
from history_builder import HistoryBuilder

from pixelrail.cli.summary import print_summary
from pixelrail.modules.tasks.segmentation.evaluation import MaskAccumulator, evaluate_mask
from pixelrail.pipeline.report import write_report
from pixelrail.schema.records.evaluation import Comparison, GateSummary, Verdict


@pytest.mark.parametrize(
    ("has_user_report", "expected_path"), [(False, "report.html"), (True, "reports/run-001.html")]
)
def test_print_summary_names_report_of_run(tmp_path, has_user_report, expected_path):
    builder, lines = HistoryBuilder(tmp_path), []
    run = builder.add_run()
    if has_user_report:
        (tmp_path / "report.html").write_text("<h1>Quarterly report</h1>")
    write_report(builder.output_directory, run)

    terminal = SimpleNamespace(print_line=lambda text="", style=None: lines.append(text))
    print_summary(terminal, run, str(tmp_path))
    assert f"  Report    {tmp_path}/{expected_path}" in lines
    assert "run-001" in (tmp_path / expected_path).read_text()


def test_print_summary_lists_class_metrics_and_flagged_images(tmp_path):
    accumulator, lines = MaskAccumulator(), []
    for index, pair in enumerate([(1, 1), (1, 0), (0, 1), (0, 1), (0, 0)]):
        truth, predicted = (np.array([[0, value]]) for value in pair)
        accumulator.add(evaluate_mask(str(index), truth, "ab", predicted, "ab"))
    overall = Comparison(candidate=accumulator.compute_scores())
    decision = GateSummary.from_verdict(Verdict(reasons=(), champion_version=None, overall=overall))
    run = HistoryBuilder(tmp_path).save_run("a", "pushed", task="segment", decision=decision)

    terminal = SimpleNamespace(
        print_line=lambda text="", style=None: lines.extend(text.split("\n"))
    )
    print_summary(terminal, run, str(tmp_path))
    assert "  Weakest   b, IoU 0.250 on 2 independent images" in lines
    assert "  By class  precision 0.333  recall 0.500  F1 0.400  b" in lines
    assert (
        "  Flagged   missed 1 of 2 images with a foreground class, falsely flagged 2 of 3 without"
    ) in lines
