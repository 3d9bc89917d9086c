"""Load a config from a YAML file, or create one for a data path, and apply `--set`."""

import difflib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from pixelrail.schema.config.sections import Config
from pixelrail.schema.config.yaml_loader import MAX_DEPTH, TextLoader, YamlLimitError
from pixelrail.schema.errors import UsageError

PATH_KEYS = (
    ("data", "path"),
    ("data", "schema"),
    ("data", "corrections"),
    ("model", "backbone"),
    ("model", "custom"),
)
MAX_DISPLAY_LENGTH = 200


type _Path = str | os.PathLike[str]


def load_config(source: _Path | Sequence[_Path], overrides: Iterable[str] = ()) -> Config:
    """Return the config in a YAML file, or the default one for data. An override is KEY=VALUE."""
    sources = [source] if isinstance(source, str | os.PathLike) else source
    paths = [os.fspath(each) for each in sources]
    source = paths[0] if len(paths) == 1 else paths
    if isinstance(source, str) and source.lower().endswith((".yaml", ".yml")):
        origin, settings = source, _read_settings(Path(source))
        if "names" in settings and "data" not in settings:  # a YOLO dataset's `data.yaml`
            settings = {"data": {"path": Path(source).name}}
        _resolve_paths(settings, Path(source).parent)
    else:
        origin, settings = "--set", {"data": {"path": source}}
    for override in overrides:
        _apply_override(settings, override)
    _resolve_paths(settings, Path.cwd())
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise UsageError(f"{origin}: {_format_errors(error)}") from None


def _read_settings(file: Path) -> dict[str, Any]:
    try:
        settings = _parse_yaml(file.read_bytes(), str(file))
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}.") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{file} has no settings. It needs at least `data: {{path: images/}}`.")
    return {key: value for key, value in settings.items() if value is not None}


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if isinstance(error, YamlLimitError):
            raise UsageError(f"{origin}{line}: {error.problem}. Simplify the value.") from None
        advice = "Write `key: value` once for each key, with plain spaces and no tabs."
        raise UsageError(f"{origin}{line}: {error.problem}. {advice}") from None
    except yaml.YAMLError:
        raise UsageError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, KeyError, AttributeError):  # PyYAML's constructors, as for `!!int abc`
        raise UsageError(
            f"{origin}: a value does not match its `!!` tag. Remove the tag."
        ) from None


def _apply_override(settings: dict[str, Any], override: str) -> None:
    key, equals, value = override.partition("=")
    if not equals:
        raise UsageError(f"--set {override}: write KEY=VALUE, as in train.epochs=10.")
    *sections, name = key.strip().split(".")
    if len(sections) > MAX_DEPTH:
        raise UsageError(
            f"--set {_truncate_text(key)}: the key is nested over {MAX_DEPTH} levels deep."
        )
    for section in sections:
        # Copied, because a YAML alias may share the mapping with another key.
        child = settings.get(section)
        settings[section] = dict(child) if isinstance(child, dict) else {}
        settings = settings[section]
    settings[name] = _parse_yaml(value, f"--set {key}")


def _resolve_paths(settings: dict[str, Any], base: Path) -> None:
    """Make paths absolute. A backbone or custom model that is given by name is unchanged."""
    for section, key in PATH_KEYS:
        value = settings[section].get(key) if isinstance(settings.get(section), dict) else None
        if isinstance(value, list) and key in ("path", "corrections"):
            settings[section][key] = [_resolve_path(key, each, base) for each in value]
        elif value:
            settings[section][key] = _resolve_path(key, value, base)


def _resolve_path(key: str, value: Any, base: Path) -> Any:
    if not value or not isinstance(value, str) or "://" in value:
        return value
    path = os.path.abspath(base / os.path.expanduser(value))
    is_name = (key == "custom" and ".py:" not in value) or (
        key == "backbone" and "/" not in value and not os.path.isfile(f"{path}/config.json")
    )
    return value if is_name else path


def _format_errors(error: ValidationError) -> str:
    """Return one line per invalid key, joining Pydantic's errors for a union's branches."""
    causes: dict[str, list[str]] = {}
    invalid_lists = {each["loc"][:2] for each in error.errors() if _is_item_error(each["loc"])}
    for detail in error.errors():
        # A list with an invalid item is also reported as too short, and as not the other branch.
        if detail["loc"][:2] in invalid_lists and not _is_item_error(detail["loc"]):
            continue
        model: Any = Config
        path: list[str] = []
        for part in map(str, detail["loc"]):
            if not (isinstance(model, type) and issubclass(model, BaseModel)):
                break
            path.append(part)
            model = _get_field_types(model).get(part)
        key = ".".join(path)
        if detail["type"] == "extra_forbidden":
            key = ".".join(map(str, detail["loc"]))  # also inside a mapping, or an optional part
            suggestion = _suggest_key(key)
            causes[f"unknown key `{key}`"] = [f"did you mean `{suggestion}`?"] if suggestion else []
        elif detail["type"] == "missing":
            causes[f"`{key}` is missing"] = []
        else:
            value = detail["input"]
            subject = (
                f"`{key}`" if isinstance(value, dict) else f"`{key}: {_truncate_text(str(value))}`"
            )
            cause = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
            causes.setdefault(subject, []).append(cause.partition(", unable to")[0])
    return "\n".join(
        f"{key}: {', or '.join(details)}" if details else key for key, details in causes.items()
    )


def _is_item_error(location: tuple[int | str, ...]) -> bool:
    return any(isinstance(part, int) for part in location[2:])


def _truncate_text(text: str) -> str:
    return text if len(text) <= MAX_DISPLAY_LENGTH else f"{text[:MAX_DISPLAY_LENGTH]}..."


def _get_field_types(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _suggest_key(key: str) -> str | None:
    known_keys = list(_get_field_types(Config))
    for name, section in _get_field_types(Config).items():
        if isinstance(section, type) and issubclass(section, BaseModel):
            known_keys += [f"{name}.{field_name}" for field_name in _get_field_types(section)]
    misplaced = [name for name in known_keys if name.split(".")[-1] == key.split(".")[-1]]
    return next(iter(misplaced or difflib.get_close_matches(key, known_keys, 1, 0.5)), None)
