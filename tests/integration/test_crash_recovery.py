import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pixelrail.data.demo.generator import draw_demo
from pixelrail.pipeline.metadata.history import History
from pixelrail.pipeline.metadata.lineage import trace_lineage
from pixelrail.pipeline.topology import get_upstream_nodes


def read_files(version):
    return {path: path.read_bytes() for path in version.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_run_resumes_after_sigkill_in_each_node(cli, classification_run, tmp_path):
    # No node is cached in a copied output directory, and the new seed makes a second model.
    out = shutil.copytree(classification_run.out, tmp_path / "out")
    data = tmp_path / "data"
    draw_demo(data, "classify", 176, side=160)  # the added images need new shards
    settings = [*classification_run.settings, "--set", "train.seed=1", "--set", "gate.max_drop=1"]
    script = Path(__file__).parents[1] / "support/crash_injection.py"
    command = [sys.executable, script, "run", data, "--out", out, *settings]
    champion = read_files(out / "serving" / "1")
    *before_pusher, _ = get_upstream_nodes(has_tuner=False)
    for node in ("PhotoIntake", "Transform", "FeatureExtraction", "Evaluator"):
        before_pusher.insert(before_pusher.index(node), f"{node} shard")

    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as runs:

        def run_until(point):
            print(point, file=runs.stdin, flush=True)
            return int(runs.stdout.readline()), History.open(out)

        for point in (*before_pusher, "mid-push", "Pusher"):
            exit_code, history = run_until(point)
            assert (exit_code, history.get_latest_run().state) == (-signal.SIGKILL, "killed"), point
            assert history.output_directory.list_version_numbers() == (
                [1, 2] if point == "Pusher" else [1]
            ), point
            assert read_files(out / "serving" / "1") == champion, point
            executed_nodes = [
                node.id for node in history.get_latest_run().nodes if node.state == "done"
            ]
            assert point == "Pusher" or len(executed_nodes) <= 1, point

        exit_code, history = run_until("never")

    assert (exit_code, history.get_latest_run().state) == (0, "unchanged")
    assert sorted(path.name for path in (out / "serving").iterdir()) == ["1", "2"]
    assert trace_lineage(history).config["train"]["seed"] == 1
    image = data / trace_lineage(history).images[0].name
    assert json.loads(cli("predict", out, image, "--json").stdout)["labels"]
