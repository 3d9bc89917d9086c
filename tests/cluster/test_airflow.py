"""Run the compiled DAG in a real Airflow 3, whose environment has neither Pixelrail nor TFX."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from pixelrail.pipeline.topology import get_upstream_nodes

pytestmark = pytest.mark.cluster

NODES = list(get_upstream_nodes(has_tuner=False))
# The dataset appears after the first task has exited, like a volume that is mounted late.
PYTHON_WRAPPER = """#!/bin/sh
"$TEST_PYTHON" "$@"
exit_code=$?
[ -e "$TEST_DATA" ] || mv "$TEST_UNMOUNTED_DATA" "$TEST_DATA"
exit $exit_code
"""


def test_dag_retries_failed_task_pushes_and_refuses_worse_model(
    cli, tools_directory, images, small_run_settings, tmp_path
):
    home, out, python = tmp_path / "airflow", tmp_path / "out", tmp_path / "python"
    data = tmp_path / "images {{ ds }} $(id) 'a'"
    python.write_text(PYTHON_WRAPPER)
    python.chmod(0o755)
    environment = os.environ | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "False",
        "SCARF_ANALYTICS": "false",
        "OTEL_SDK_DISABLED": "true",
        "TEST_PYTHON": sys.executable,
        "TEST_DATA": str(data),
        "TEST_UNMOUNTED_DATA": str(shutil.copytree(images, tmp_path / "unmounted")),
    }

    def run_airflow(*arguments):
        command = [tools_directory / "airflow/bin/airflow", *arguments]
        with (log := tmp_path / "airflow.log").open("w") as file:
            process = subprocess.run(command, env=environment, stdout=file, stderr=file)
        return process.returncode, log.read_text()

    def run_dag(date, settings=(), options=()):
        """Return the exit code, the log, and each task's state and number of attempts."""
        paths = ("-o", home / "dags/dag.py", "--out", out, "--python", python)
        cli("airflow", "compile", data, *paths, *small_run_settings, *settings)
        exit_code, log = run_airflow("dags", "test", "pixelrail", date, *options)
        query = """SELECT task_id, state, try_number FROM task_instance
            WHERE run_id = (SELECT run_id FROM dag_run ORDER BY id DESC) ORDER BY try_number"""
        with closing(sqlite3.connect(home / "airflow.db")) as database:
            tasks = {name: (state, tries) for name, state, tries in database.execute(query)}
        return exit_code, log, tasks

    assert run_airflow("db", "migrate")[0] == 0
    exit_code, log, tasks = run_dag("2026-01-01")
    assert exit_code == 0, log[-5000:]
    expected = dict.fromkeys([*NODES, "Verdict"], ("success", 1)) | {"ExampleGen": ("success", 2)}
    assert tasks == expected

    # Only Pusher and Verdict run, as when a user clears Pusher. Pusher runs the preceding nodes.
    worse_settings = ("--set", "train.learning_rate=1000", "--set", "train.epochs=1")
    options = ("--mark-success-pattern", "|".join(NODES[:-1]))
    exit_code, log, tasks = run_dag("2026-01-02", worse_settings, options)
    assert exit_code != 0
    assert (tasks["Pusher"], tasks["Verdict"]) == (("success", 1), ("failed", 1)), log[-5000:]
    first, second = json.loads(cli("runs", out, "--json").stdout)
    assert [(run["state"], run["version"]) for run in (first, second)] == [
        ("pushed", 1),
        ("refused", 1),
    ]
    assert second["reasons"][0] in log

    for path in sorted(data.rglob("*.jpg"))[::3]:
        path.write_text("not an image")
    exit_code, log, tasks = run_dag("2026-01-03", options=("--mark-success-pattern", NODES[0]))
    assert exit_code != 0
    assert tasks["PhotoIntake"] == ("failed", 1), log[-5000:]  # a rejection is not retried
    assert (tasks["Trainer"][0], tasks["Verdict"][0]) == ("upstream_failed", "failed")
