"""A candidate that is not pushed: Pusher, `promote`, `--run`, the summary, the report, the demo."""

import shutil
from types import SimpleNamespace

import pytest
from history_builder import HistoryBuilder, make_scores

from pixelrail import pipeline
from pixelrail.cli.inference.candidates import select_version
from pixelrail.cli.summary import print_summary
from pixelrail.components.pusher import push_if_blessed
from pixelrail.pipeline.metadata.run_artifacts import RunArtifacts
from pixelrail.pipeline.operations.promote import promote_held_model
from pixelrail.pipeline.operations.rollback import roll_back_version
from pixelrail.pipeline.report.renderer import render_report
from pixelrail.pipeline.runners.demo import run_demo
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import UsageError
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.records.evaluation import Comparison, GateSummary
from pixelrail.schema.records.model_card import ModelCard

HOLD_REASON = "The drop is not significant."


@pytest.fixture
def builder(tmp_path):
    builder = HistoryBuilder(tmp_path / "my out")
    builder.add_run()
    return builder


@pytest.fixture
def held_run(builder):
    champion = make_scores(
        (("cat", "cat", 9), ("cat", "dog", 1), ("dog", "dog", 8), ("dog", "cat", 2))
    )
    overall = Comparison(candidate=make_scores(), shared=make_scores(), champion=champion)
    run = builder.add_run("held", verdict={"hold_reasons": (HOLD_REASON,), "overall": overall})
    decision = GateSummary.from_verdict(RunArtifacts(builder.output_directory, run).read_verdict())
    return run.model_copy(update={"decision": decision, "reasons": (HOLD_REASON,)})


def get_artifacts(builder, run):
    outputs = (
        run.get_output(NodeId.TRAINER, "model"),
        run.get_output(NodeId.EVALUATOR, "blessing"),
    )
    return [builder.output_directory.root / output for output in outputs]


def test_push_if_blessed_skips_held_verdict(builder, held_run):
    state = push_if_blessed(
        builder.output_directory, *get_artifacts(builder, held_run), held_run.run, push=True
    )
    assert (state, builder.output_directory.list_complete_versions()) == ("held", [1])


def test_publish_version_keeps_accumulated_drop_through_promote_and_rollback(builder, held_run):
    path = get_artifacts(builder, held_run)[1] / "card.json"
    ModelCard.read(path).model_copy(update={"accumulated_drop": 0.05}).write(path)
    promote_held_model(builder.open_history())
    roll_back_version(builder.open_history())
    roll_back_version(builder.open_history(), 2)
    paths = map(builder.output_directory.get_version_path, (2, 3, 4))
    drops = [ModelCard.from_saved_model(path).accumulated_drop for path in paths]
    assert drops == [0.05, 0, 0.05]


@pytest.mark.parametrize("run_name", ["run-002", "2"])
def test_select_version_finds_candidate_in_artifacts(builder, held_run, run_name):
    version = select_version(str(builder.output_directory.root), None, run_name)
    assert version.path.parent == get_artifacts(builder, held_run)[0]
    assert (version.number, version.display_name) == (0, "The candidate of run run-002")


def test_select_version_rejects_pruned_candidate_but_finds_pushed_one(builder, held_run):
    shutil.rmtree(builder.output_directory.artifacts / "Trainer")
    with pytest.raises(UsageError, match="run-002 was pruned"):
        select_version(str(builder.output_directory.root), None, "2")
    assert select_version(str(builder.output_directory.root), None, "1").number == 1


@pytest.mark.parametrize("state", ["held", "refused", "unchanged"])
def test_print_summary_shows_decision_and_commands(held_run, state):
    lines = []
    terminal = SimpleNamespace(print_line=lambda text="", style=None: lines.append(text))
    print_summary(terminal, held_run.model_copy(update={"state": state}), "my out")
    text = "\n".join(lines)
    assert "accuracy 0.800 (95% confidence interval 0.720 to 0.900) on 20 images" in text
    assert "version 1 has 0.850 and this model 0.800, on the same 20 images" in text
    assert "dog, recall 0.700 (champion 0.800)" in text
    assert ("pixelrail predict 'my out' IMAGE --run run-002" in text) == (state != "unchanged")
    assert ("pixelrail promote 'my out' run-002" in text) == (state == "held")


def test_render_report_shows_hold_reason_and_no_pass(builder, held_run):
    page = render_report(builder.output_directory, held_run)
    assert HOLD_REASON in page and "pixelrail promote OUT run-002" in page
    assert "passed the gate" not in page and "--no-push" not in page


@pytest.mark.parametrize("is_demo_model", [True, False])
def test_run_demo_replaces_only_demo_model(tmp_path, monkeypatch, is_demo_model):
    builder, configs = HistoryBuilder(tmp_path), []

    def record_run(config, out):
        configs.append(config)
        return builder.add_run(
            "held" if builder.output_directory.get_served_version() else "pushed"
        )

    monkeypatch.setitem(vars(pipeline), "run", record_run)
    config = Config(data={"path": "."})
    if is_demo_model:
        run_demo(config, "classify", str(tmp_path))
    else:
        builder.add_run()
    run = run_demo(config, "segment", str(tmp_path))
    expected = ("pushed", 2) if is_demo_model else ("held", 1)
    assert (run.state, builder.output_directory.get_served_version()) == expected
    assert configs[-1].gate.accept_data_change == is_demo_model
