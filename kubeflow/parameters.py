"""Serialize a config for a pod: as JSON, with a few keys exposed as run parameters."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import UsageError

CONFIG_KEYS = {
    "data_path": ("data", "path"),
    "backbone": ("model", "backbone"),
    "finetune": ("model", "finetune"),
    "epochs": ("train", "epochs"),
    "batch_size": ("train", "batch_size"),
    "learning_rate": ("train", "learning_rate"),
    "seed": ("train", "seed"),
}
# KFP and Argo expand {{...}} and Kubernetes expands $(VARIABLE), including the password, anywhere
# in a pod's arguments. JSON's Unicode escapes prevent both.
PLACEHOLDER_ESCAPES = {"{{": r"{\u007b", "$(": r"\u0024("}


def pack_config(config: Config) -> str:
    text = config.model_dump_json()
    for prefix, escaped in PLACEHOLDER_ESCAPES.items():
        text = text.replace(prefix, escaped)
    return text


def get_defaults(config: Config) -> dict[str, str]:
    """Return the run parameters' defaults, as strings because a number may also be `auto`."""
    values = {}
    for name, (section, key) in CONFIG_KEYS.items():
        value = getattr(getattr(config, section), key)
        values[name] = json.dumps(value) if isinstance(value, bool | tuple) else str(value)
        reject_placeholders(f"{section}.{key}", values[name])
    return values


def reject_placeholders(key: str, value: str) -> None:
    """Raise `UsageError` if a value that cannot be escaped would be expanded in a pod."""
    for prefix in PLACEHOLDER_ESCAPES:
        if prefix in value:
            raise UsageError(
                f"`{key}: {value}` contains {prefix}, which the cluster would expand. Change it."
            )


def unpack_config(packed: str, parameters: Mapping[str, str]) -> Config:
    settings: dict[str, Any] = Config.model_validate_json(packed).model_dump()
    for name, value in parameters.items():
        section, key = CONFIG_KEYS[name]
        is_list = name == "data_path" and value.startswith("[")
        try:
            settings[section][key] = json.loads(value) if is_list else value
        except json.JSONDecodeError:
            raise UsageError(
                f'Run parameter `{name}: {value}` is not a JSON list of paths, like ["/a", "/b"].'
            ) from None
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        detail = error.errors()[0]
        name = next(name for name, keys in CONFIG_KEYS.items() if keys == detail["loc"][:2])
        raise UsageError(f"Run parameter `{name}: {detail['input']}`: {detail['msg']}.") from None
