"""Hash data, source code and library versions for cache keys, without importing a framework."""

import functools
import hashlib
from collections.abc import Iterator
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path

from upath import UPath

LIBRARIES = (
    *("pixelrail", "tensorflow", "keras", "numpy", "pillow", "pillow-heif"),
    *("tfx", "tensorflow-transform", "tensorflow-model-analysis", "apache-beam"),
)
# The packages whose code can affect a node's output.
NODE_PACKAGES = ("components", "modules", "data", "schema", "runtime")
KEY_SIZE = 16


def compute_digest(*parts: object) -> str:
    """Return the SHA-256 of length-prefixed parts. Non-bytes parts are converted with `str`."""
    return _hash_parts(parts).hex()


def compute_key(*parts: object) -> bytes:
    """Return the key of an entry in a store."""
    return _hash_parts(parts)[:KEY_SIZE]


def compute_file_digest(path: UPath | Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


@functools.cache
def get_library_versions() -> dict[str, str]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    return {name: package.version for name, package in installed.items() if package}


@functools.cache
def compute_code_fingerprint(packages: tuple[str, ...] = NODE_PACKAGES) -> str:
    """Hash the source of these packages and their subpackages, and the library versions."""
    parts = [
        part
        for package in packages
        for source in _read_sources(resources.files(f"pixelrail.{package}"), package)
        for part in source
    ]
    return compute_digest(get_library_versions(), *parts)[:16]


def _hash_parts(parts: tuple[object, ...]) -> bytes:
    hasher = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else str(part).encode()
        hasher.update(len(content).to_bytes(8))
        hasher.update(content)
    return hasher.digest()


def _read_sources(directory: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and content of each source file under `directory`."""
    for child in sorted(directory.iterdir(), key=lambda child: child.name):
        if child.name.endswith((".py", ".pbtxt")):
            yield f"{prefix}/{child.name}", child.read_bytes()
        elif child.name.isidentifier() and child.is_dir():
            yield from _read_sources(child, f"{prefix}/{child.name}")
