import contextlib
import json
import os
import pty
import resource
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from history_builder import IMAGES, HistoryBuilder, make_jpeg, make_scores

from pixelrail.data.images.validation import validate_image
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.records.evaluation import Comparison

BLOCK_IMPORTS_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
from pixelrail.cli.main import main
main()
"""


@pytest.fixture
def builder(tmp_path):
    builder = HistoryBuilder(tmp_path / "out")
    builder.add_run()
    overall = Comparison(candidate=make_scores((("cat", "cat", 9), ("[bold]猫", "cat", 1))))
    builder.add_run(config={"train": {"seed": 7}}, images=IMAGES[1:], verdict={"overall": overall})
    return builder


def run_without_modules(modules, *arguments):
    """Run the CLI in an interpreter where importing `modules` fails."""
    command = [sys.executable, "-c", BLOCK_IMPORTS_SCRIPT, modules, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_history_commands_print_json_without_tfx_or_tensorflow(builder):
    def run_json(command, *arguments):
        blocked = "tfx tensorflow keras apache_beam"
        process = run_without_modules(
            blocked, command, builder.output_directory.root, *arguments, "--json"
        )
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    assert run_json("diff", 1, 2)["photos"]["removed"] == ["cat/1.jpg"]
    assert run_json("rollback")["copy_of"] == 1
    assert run_json("lineage")["trained_in"] == "run-001"
    builder.add_run("held")
    assert run_json("promote")["version"] == 4
    assert "run run-001" in Path(run_json("report", 1)["report"]).read_text()
    assert [run_json("prune")["deleted"], run_json("prune", "--yes")["deleted"]] == [False, True]
    assert [
        (run["run"], run["state"], run["version"], run["metrics"]) for run in run_json("runs")
    ] == [
        ("run-001", "pushed", 1, {"accuracy": 0.8}),
        ("run-002", "pushed", 2, {"accuracy": 0.9}),
        ("run-003", "held", 3, {"accuracy": 0.8}),
    ]


def test_runs_suggests_setup_without_ml_metadata(builder):
    process = run_without_modules("ml_metadata", "runs", builder.output_directory.root)
    assert process.returncode == 1
    assert "pixelrail setup" in process.stderr


def test_runs_does_not_modify_unrelated_directory(cli, tmp_path):
    process = cli("runs", tmp_path, check=False)
    assert (process.returncode, list(tmp_path.iterdir())) == (2, [])


def test_history_commands_print_text(cli, builder):
    def run_text(command, *arguments):
        return " ".join(cli(command, builder.output_directory.root, *arguments).stdout.split())

    builder.save_run("interrupted", "running", locked=True)
    assert "Version 3 is served: a rollback to version 1." in run_text("rollback")
    runs, diff = run_text("runs"), run_text("diff", 1, 2)
    assert "pushed, version 2 3 accuracy 90.0% 0:00:0" in runs
    assert "killed - - -" in runs and "version 3 is a rollback to version 1" in runs
    assert "train.seed: 0 -> 7" in diff and "removed: cat/1.jpg" in diff
    assert "accuracy 80.0% 90.0% +10.0" in diff and "[bold]猫 - 0.0%" in diff
    assert "Trainer run-002 artifacts/Trainer/model/2" in run_text("lineage", 2)


@pytest.mark.parametrize("flag", ["--image", "--photo"])
def test_lineage_matches_image_by_content_ignoring_metadata(cli, builder, tmp_path, flag):
    content = make_jpeg()
    builder.add_run(images=[replace(IMAGES[0], id=validate_image(content, Limits()).id)])
    copy_with_comment = tmp_path / "copy.jpg"
    copy_with_comment.write_bytes(content[:2] + b"\xff\xfe\x00\x04hi" + content[2:])
    process = cli("lineage", builder.output_directory.root, flag, copy_with_comment, "--json")
    assert json.loads(process.stdout)["versions"] == [3]
    missing = cli("lineage", builder.output_directory.root, flag, "absent.jpg", check=False)
    assert (missing.returncode, missing.stderr[:11]) == (2, "absent.jpg:")


@pytest.mark.parametrize(("key", "is_kept"), [(b"n", True), (b"y", False)])
def test_prune_prompts_on_tty(builder, key, is_kept):
    master_fd, slave_fd = pty.openpty()
    command = [Path(sys.executable).with_name("pixelrail"), "prune", builder.output_directory.root]
    with subprocess.Popen(command, stdin=slave_fd, stdout=slave_fd) as process:
        os.close(slave_fd)
        output = b""
        while b"Press y" not in output:
            output += os.read(master_fd, 4096)
        while (
            process.poll() is None
        ):  # a key pressed before the terminal enters raw mode is dropped
            os.write(master_fd, key)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
    os.close(master_fd)
    assert b"artifacts/PhotoIntake/examples/1" in output
    assert (builder.output_directory.artifacts / "PhotoIntake/examples/1").exists() == is_kept


def test_promote_keeps_served_version_when_disk_is_full(cli, builder):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    def read_serving_files():
        return {
            path: path.is_file() and path.read_bytes()
            for path in builder.output_directory.serving.rglob("*")
        }

    weights = os.urandom(2 << 20)
    model = builder.output_directory.root / builder.add_run("held").get_output(
        NodeId.TRAINER, "model"
    )
    (model / "Format-Serving" / "weights").write_bytes(weights)
    before = read_serving_files()

    process = cli("promote", builder.output_directory.root, check=False, preexec_fn=limit_file_size)
    assert (process.returncode, read_serving_files()) == (1, before)
    assert "File too large" in process.stderr

    cli("promote", builder.output_directory.root)
    assert (builder.output_directory.get_version_path(3) / "weights").read_bytes() == weights


def test_lineage_traces_real_run_after_prune(cli, classification_run, tmp_path):
    root = shutil.copytree(classification_run.out, tmp_path / "out")
    pruned = json.loads(cli("prune", root, "--keep", 0, "--yes", "--json").stdout)
    assert any("transformed_examples" in item["path"] for item in pruned["items"])
    lineage = json.loads(cli("lineage", root, "--json").stdout)
    counts = classification_run.result["counts"]
    nodes = [step["node"] for step in lineage["steps"]]
    assert (nodes[0], nodes[-1]) == (NodeId.EVALUATOR, NodeId.EXAMPLE_GEN)
    assert {NodeId.IMAGE_INTAKE, NodeId.TRANSFORM, NodeId.TRAINER} < set(nodes)
    assert len(lineage["photos"]) == counts["train"] + counts["eval"]
    image_path = classification_run.data / lineage["photos"][0]["name"]
    assert json.loads(cli("lineage", root, "--image", image_path, "--json").stdout)["versions"] == [
        1
    ]
