"""Names that users depend on may be added, but not removed or renamed.

To record added names: PIXELRAIL_UPDATE_SNAPSHOTS=1 pytest tests/compatibility
"""

import base64
import inspect
import json
import pkgutil
import re

import click
import pytest
import yaml
from compatibility import record_classes
from compatibility.snapshot import (
    SNAPSHOT_DIRECTORY,
    assert_matches_snapshot,
    find_differences,
    find_removed_names,
    list_key_paths,
    list_schema_paths,
)
from pydantic import TypeAdapter

from pixelrail.cli.main import main
from pixelrail.pipeline import load_config
from pixelrail.serving import Model

IMAGE = "classify/data/red/0000.png"
PYTHON_NAMES = json.loads((SNAPSHOT_DIRECTORY / "python.json").read_text())


def describe_command(command, name):
    """Yield each command's flags and arguments. An argument is known by its position alone."""
    context, names = click.Context(command), ["(command)"]
    arguments = [item for item in command.params if isinstance(item, click.Argument)]
    for index, argument in enumerate(arguments, 1):
        names.append(f"argument {index}")
        names += [f"argument {index} is optional"] * (not argument.required)
        names += [f"argument {index} repeats"] * (argument.nargs == -1)
    for option in (item for item in command.params if isinstance(item, click.Option)):
        default = option.get_default(context)
        for flag in (*option.opts, *option.secondary_opts):
            names.append(flag if option.is_flag else f"{flag} VALUE")
            names += [f"{flag} is optional"] * (not option.required)
            names += [f"{flag} repeats"] * option.multiple
            names += [f"{flag} accepts {value}" for value in getattr(option.type, "choices", ())]
            if not option.is_flag and isinstance(default, str | int | float):
                names.append(f"{flag} defaults to {default}")
    yield name, names
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from describe_command(command.get_command(context, child), f"{name} {child}")


def list_defaults(section, prefix=""):
    for key, value in section.items():
        if isinstance(value, dict):
            yield from list_defaults(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key} = {json.dumps(value)}"


def list_record_paths(record_class):
    """The paths that the class both reads and writes."""
    schemas = [
        TypeAdapter(record_class).json_schema(mode=mode) for mode in ("validation", "serialization")
    ]
    return set.intersection(*(set(list_schema_paths(schema, schema)) for schema in schemas))


def describe_operation(operation, document):
    yield f"operationId {operation['operationId']}"
    for parameter in operation.get("parameters", ()):
        yield f"{parameter['in']} parameter {parameter['name']}"
    bodies = {"request": operation.get("requestBody", {}), **operation["responses"]}
    for status, body in bodies.items():
        for media_type, content in body.get("content", {}).items():
            yield f"{status} {media_type}"
            for path in list_schema_paths(content.get("schema", {}), document):
                yield f"{status} {media_type} {path}"


def test_find_differences_allows_only_additions():
    expected = {"nodes": [{"id": "Trainer"}], "rollback_of": 1}
    extended = {"nodes": [{"id": "Trainer", "added": 1}], "rollback_of": 1, "added": 1}
    assert find_differences(expected, extended) == []
    assert find_differences(expected, {"nodes": [{"name": "Trainer"}], "rollback_of": None}) == [
        "/nodes/0/id is missing",
        "/rollback_of was 1, is None",
    ]


def test_find_removed_names_allows_only_additions():
    expected = {"serve": ["--queue"]}
    assert find_removed_names(expected, {"serve": ["--queue", "--added"], "added": []}) == []
    assert find_removed_names(expected, {"serve": ["--renamed"]}) == ["serve: --queue"]
    assert find_removed_names(expected, {}) == ["serve: --queue"]


def test_cli_keeps_commands_and_flags():
    assert_matches_snapshot("cli", dict(describe_command(main, "pixelrail")))


def test_config_keeps_keys_and_defaults(format_1):
    defaults = load_config(str(format_1 / "classify/data")).model_dump(mode="json")
    del defaults["data"]["path"]
    keys = list_record_paths(record_classes.CONFIG_CLASS)
    assert_matches_snapshot("config", {"defaults": list(list_defaults(defaults)), "keys": keys})


def test_records_keep_keys():
    classes = record_classes.FILE_RECORDS | record_classes.METADATA_RECORDS
    classes |= record_classes.OUTPUT_RECORDS
    paths = {name: list_record_paths(record_class) for name, record_class in classes.items()}
    assert_matches_snapshot("records", paths)


def test_openapi_keeps_routes_and_operation_ids(gateway_client):
    document = gateway_client.get("/openapi.json").raise_for_status().json()
    operations = {
        f"{method.upper()} {route}": list(describe_operation(operation, document))
        for route, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    assert_matches_snapshot("openapi", operations)


def test_gateway_keeps_response_keys_and_metrics(format_1, gateway_client):
    content = (format_1 / IMAGE).read_bytes()
    encoded = {"b64": base64.b64encode(content).decode()}
    post = gateway_client.post
    responses = {
        "POST /v1/predict?pictures=true": post("/v1/predict?pictures=true", content=content),
        "POST /v1/predict (invalid image)": post("/v1/predict", content=b"not an image"),
        "POST :predict (instances)": post("/v1/models/m:predict", json={"instances": [encoded]}),
        "POST :predict (inputs)": post("/v1/models/m:predict", json={"inputs": [encoded]}),
    }
    for route in ("/", "/healthz", "/readyz", "/v1/about", "/v1/models/m", "/metrics"):
        responses[f"GET {route}"] = gateway_client.get(route)
    surface = {}
    for name, response in responses.items():
        surface[name] = [f"status {response.status_code}"]
        surface[name] += ["header Model-Version"] * ("Model-Version" in response.headers)
        if response.headers["Content-Type"] == "application/json":
            surface[name] += list_key_paths(response.json())
    metrics = responses["GET /metrics"].text
    surface["metrics"] = re.findall(r"^# TYPE (pixelrail_\w+ \w+)", metrics, re.MULTILINE)
    surface["metric labels"] = [
        f"{metric} {label}"
        for metric, labels in re.findall(r"^(pixelrail_\w+)\{(.*)\}", metrics, re.MULTILINE)
        for label in re.findall(r'(\w+)="', labels)
    ]
    surface["metric labels"] += re.findall(r'outcome="(unusable)"', metrics)
    assert_matches_snapshot("http", surface)


def test_json_outputs_keep_keys(mutable_format_1, run_json):
    commands = [
        "check classify/data",
        f"lineage classify/out --photo {IMAGE}",
        "prune classify/out --keep 1",
        "rollback classify/out 2",
    ]
    outputs = {name: list(list_key_paths(run_json(mutable_format_1, name))) for name in commands}
    assert_matches_snapshot("json_outputs", outputs)


@pytest.mark.slow
def test_inference_json_outputs_keep_keys(mutable_format_1, run_json, gateway_client):
    root = mutable_format_1
    (root / "invalid.png").write_text("not an image")
    commands = [
        "drift classify/out classify/data",
        "evaluate classify/out classify/unseen",
        "predict segment/out segment/unseen/images invalid.png --overlays overlays",
        "run segment.yaml --out new",
    ]
    outputs = {name: run_json(root, name, exit_codes=(0, 4)) for name in commands}
    outputs["verify"] = run_json(root, f"verify classify/out --url {gateway_client.base_url}")
    paths = {name: list(list_key_paths(output)) for name, output in outputs.items()}
    run_json(root, "predict classify/out classify/unseen --csv predictions.csv")
    paths["predict --csv"] = (root / "predictions.csv").read_text("utf-8-sig").split()[0].split(",")
    assert_matches_snapshot("inference_json_outputs", paths)


def test_kubeflow_pipeline_keeps_parameters_and_node_ids(cli, tmp_path):
    (tmp_path / "config.yaml").write_text("data: {path: /mnt/pixelrail/data}\ntune: {trials: 2}")
    arguments = ("config.yaml", "--image", "pixelrail:test", "-o", "pipeline.yaml")
    cli("kubeflow", "compile", *arguments, cwd=tmp_path)
    specification = next(yaml.safe_load_all((tmp_path / "pipeline.yaml").read_text()))
    parameters = specification["root"]["inputDefinitions"]["parameters"]
    tasks = [
        task
        for component in (specification["root"], *specification["components"].values())
        for task in component.get("dag", {}).get("tasks", {}).values()
    ]
    surface = {
        "parameters": [f"{name} {value['parameterType']}" for name, value in parameters.items()],
        "nodes": [task["taskInfo"]["name"] for task in tasks],
    }
    assert_matches_snapshot("kubeflow", surface)


@pytest.mark.parametrize("call", PYTHON_NAMES["calls"])
def test_python_callable_accepts_documented_call(call):
    name, _, argument_list = call.removesuffix(")").partition("(")
    arguments = argument_list.replace(",", " ").split()
    positional = [argument for argument in arguments if not argument.endswith("=")]
    keywords = {argument[:-1]: None for argument in arguments if argument.endswith("=")}
    inspect.signature(pkgutil.resolve_name(name)).bind(*positional, **keywords)


@pytest.mark.parametrize("name", PYTHON_NAMES["exceptions"])
def test_python_exception_is_importable(name):
    assert issubclass(pkgutil.resolve_name(name), Exception)


def test_python_results_keep_attributes(format_1, tmp_path):
    from pixelrail.pipeline import InteractiveContext

    model = Model(format_1 / "classify/out")
    (stream_result,) = model.stream([format_1 / IMAGE])
    run_class = record_classes.METADATA_RECORDS["pixelrail_run"]
    run_fields = {
        "run": "1",
        "state": "held",
        "started": 0,
        "config": {},
        "code": "",
        "libraries": {},
    }
    objects = {
        "InteractiveContext": InteractiveContext(
            load_config(str(format_1 / "classify/data"), ["model.backbone=resnet18"]), tmp_path
        ),
        "Model.predict": model.predict(format_1 / IMAGE),
        "Model.stream": stream_result,
        "run": run_class.model_validate(run_fields),
    }
    attributes = {name: dir(value) for name, value in objects.items()}
    assert find_removed_names(PYTHON_NAMES["attributes"], attributes) == []
