import ast
import sys

import pytest
from upath import UPath

from pixelrail.pipeline.airflow.compiler import compile_dag
from pixelrail.pipeline.topology import get_upstream_nodes
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import UsageError

OPTIONS = {"output_directory": "/out", "python": "/python", "dag_id": "a", "cron": None}


def compile_file(file, path="/images", **changes):
    config = Config.model_validate({"data": {"path": path}})
    compile_dag(config, UPath(file), retries=1, **OPTIONS | changes)


def read_constants(file):
    assignments = (node for node in ast.parse(file.read_text()).body if type(node) is ast.Assign)
    return {node.targets[0].id: ast.literal_eval(node.value) for node in assignments}


@pytest.mark.parametrize("text", ["{{ ds }} $(id) $config", '\'"""\n\\', "猫\u2028\r"])
def test_compile_dag_keeps_text_literal(tmp_path, text):
    compile_file(tmp_path / "dag.py", f"/{text}", output_directory=text, python=text)
    constants = read_constants(tmp_path / "dag.py")
    assert Config.model_validate_json(constants["CONFIG"]).data.path == f"/{text}"
    assert constants["OUTPUT_DIRECTORY"] == constants["COMMAND"][0] == text


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("dag.yaml", {}, r"named \*.py"),
        ("dag.py", {"dag_id": "a b"}, "--dag-id a b"),
        ("dag.py", {"cron": "0 3 * *"}, "five fields"),
        ("own.py", {}, "not written by this command"),
    ],
)
def test_compile_dag_rejects_invalid_option(tmp_path, name, changes, message):
    (tmp_path / "own.py").write_text("mine")
    with pytest.raises(UsageError, match=message):
        compile_file(tmp_path / name, **changes)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_compile_command_replaces_dag_file_and_makes_paths_absolute(cli, tmp_path):
    compile_file(file := tmp_path / "dags/dag.py")
    (tmp_path / "config.yaml").write_text("data: {path: images}\ntune: {trials: 2}")
    cli("airflow", "compile", "config.yaml", "-o", file, "--cron", "0 3 * * *", cwd=tmp_path)
    constants = read_constants(file)
    assert Config.model_validate_json(constants["CONFIG"]).data.path == str(tmp_path / "images")
    assert constants["OUTPUT_DIRECTORY"] == str(tmp_path / "pixelrail-out")
    assert constants["COMMAND"][0].startswith(sys.prefix)
    assert constants["SCHEDULE"] == "0 3 * * *"
    expected = {node: list(upstream) for node, upstream in get_upstream_nodes(True).items()}
    assert constants["UPSTREAM_TASKS"] == expected
