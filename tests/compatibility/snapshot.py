"""Compare wire names with the JSON files in `snapshots`, allowing additions only."""

import json
import os
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
UPDATE_VARIABLE = "PIXELRAIL_UPDATE_SNAPSHOTS"


def find_differences(expected, actual, path=""):
    """List what `expected` has and `actual` lacks or changes. Extra keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        differences = [f"{path}/{key} is missing" for key in expected if key not in actual]
        for key in filter(actual.__contains__, expected):
            differences += find_differences(expected[key], actual[key], f"{path}/{key}")
        return differences
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return [
            difference
            for index, pair in enumerate(zip(expected, actual, strict=True))
            for difference in find_differences(*pair, f"{path}/{index}")
        ]
    return [] if expected == actual else [f"{path} was {expected!r}, is {actual!r}"]


def find_removed_names(expected, actual):
    """Both arguments map a group, such as a command, to its list of names."""
    return [
        f"{group}: {name}"
        for group, names in expected.items()
        for name in names
        if name not in actual.get(group, ())
    ]


def assert_matches_snapshot(snapshot_name, actual):
    """Fail on a removed name. With UPDATE_VARIABLE set, then record the added names."""
    path = SNAPSHOT_DIRECTORY / f"{snapshot_name}.json"
    is_update = UPDATE_VARIABLE in os.environ
    if path.exists() or not is_update:
        removed = find_removed_names(json.loads(path.read_text()), actual)
        assert not removed, f"Removed or renamed since {path.name}:\n" + "\n".join(removed)
    if is_update:
        groups = {group: sorted(set(names)) for group, names in sorted(actual.items())}
        path.write_text(json.dumps(groups, indent=2) + "\n")


def list_key_paths(value, path=""):
    """Yield the path of each key in a JSON value, such as `nodes[].id`."""
    if isinstance(value, dict):
        for key, item in value.items():
            key_path = f"{path}.{key}".removeprefix(".")
            yield key_path
            yield from list_key_paths(item, key_path)
    elif isinstance(value, list):
        for item in value:
            yield from list_key_paths(item, f"{path}[]")


def list_schema_paths(schema, document, path=""):
    """Yield the key paths and enum values of a JSON Schema, but no class names or descriptions."""
    if "$ref" in schema:
        reference, schema = schema["$ref"], document
        for part in reference.split("/")[1:]:
            schema = schema[part]
    for value in [schema["const"]] if "const" in schema else schema.get("enum", ()):
        yield f"{path} = {value}"
    for key, child in schema.get("properties", {}).items():
        key_path = f"{path}.{key}".removeprefix(".")
        yield key_path
        yield from list_schema_paths(child, document, key_path)
    for keyword, suffix in (
        ("items", "[]"),
        ("additionalProperties", ".*"),
        ("propertyNames", ".*"),
    ):
        if isinstance(schema.get(keyword), dict):
            yield from list_schema_paths(schema[keyword], document, path + suffix)
    for keyword in ("anyOf", "oneOf", "allOf"):
        for child in schema.get(keyword, ()):
            yield from list_schema_paths(child, document, path)
