"""Find a backbone's files, on the Hugging Face Hub or in a directory. Imports no framework."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upath import UPath

from pixelrail.runtime.filesystem import download_files
from pixelrail.runtime.hashing import compute_digest, compute_file_digest
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import PixelrailError, UsageError
from pixelrail.schema.records.model_card import BackboneCard

PRESETS = {
    "dinov2-small": "hf://facebook/dinov2-small",
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "mobilenetv4-small": "hf://timm/mobilenetv4_conv_small.e2400_r224_in1k",
}
# The Hub commit of each preset, so that an upload to its repository cannot change the weights.
PRESET_REVISIONS = {
    "dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "resnet50": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "resnet18": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "mobilenetv4-small": "331fb803779522b685cf942e15f914fb6741c1eb",
}
CONFIG_FILE = "config.json"
TENSORS_FILE = "model.safetensors"
LICENSE_FILE = "README.md"
MODEL_FILES = (CONFIG_FILE, TENSORS_FILE, LICENSE_FILE)


@dataclass(frozen=True)
class PretrainedWeights:
    card: BackboneCard
    config: dict[str, Any]
    tensors_path: Path


def resolve_backbone_name(config: Config) -> str:
    """Resolve `auto`. Tiling gets a CNN, because it targets detail finer than a ViT patch."""
    if config.model.backbone != "auto":
        return config.model.backbone
    return "resnet18" if config.preprocess.tile else "dinov2-small"


def find_weights(name: str) -> PretrainedWeights:
    source = PRESETS.get(name, name)
    is_on_hub = source.startswith("hf://")
    if is_on_hub:
        repository, _, revision = source.removeprefix("hf://").partition("@")
        directory = _fetch_snapshot(
            repository, revision or PRESET_REVISIONS.get(name), not revision
        )
    elif "://" in source:
        remote = UPath(source)
        directory = download_files(remote, (n for n in MODEL_FILES if (remote / n).exists()))
    else:
        directory = Path(source)
    if not _has_model_files(directory):
        raise UsageError(
            f"model.backbone: {name} is not one of {', '.join(PRESETS)}, nor an hf:// model or "
            f"a directory that contains {CONFIG_FILE} and {TENSORS_FILE}."
        )
    config = (directory / CONFIG_FILE).read_bytes()
    readme_path = directory / LICENSE_FILE
    readme = readme_path.read_bytes() if readme_path.exists() else b""
    license_match = re.search(rb"^license: *(\S+)", readme, re.M)
    card = BackboneCard(
        name=name if is_on_hub else UPath(source).name,
        source=source,
        license=license_match[1].decode() if license_match else None,
        digest=compute_digest(config, compute_file_digest(UPath(directory / TENSORS_FILE))),
    )
    return PretrainedWeights(card, json.loads(config), directory / TENSORS_FILE)


def _fetch_snapshot(repository: str, revision: str | None, accepts_main: bool) -> Path:
    """Download only if the files are not cached, so that later runs work offline."""
    import huggingface_hub as hub  # imports the slow downloader only when it is used

    if snapshot := _find_cached_snapshot(repository, revision):
        return snapshot
    try:
        files = list(MODEL_FILES)
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=files))
    except Exception as error:
        # Offline, use an earlier download of `main`. The card's digest identifies its content.
        if accepts_main and (snapshot := _find_cached_snapshot(repository, revision=None)):
            return snapshot
        raise PixelrailError(
            f"Could not download hf://{repository} ({type(error).__name__}). Check the name and "
            f"network, or set model.backbone to a directory with {CONFIG_FILE} and {TENSORS_FILE}."
        ) from error


def _find_cached_snapshot(repository: str, revision: str | None) -> Path | None:
    """Look up a revision, or `main` if None. `try_to_load_from_cache` takes 0.1 s to import."""
    from huggingface_hub.constants import HF_HUB_CACHE

    root = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    if (ref := root / "refs" / (revision or "main")).is_file():
        revision = ref.read_text()
    if revision and _has_model_files(snapshot := root / "snapshots" / revision):
        return snapshot
    return None


def _has_model_files(directory: Path) -> bool:
    return (directory / CONFIG_FILE).is_file() and (directory / TENSORS_FILE).is_file()
