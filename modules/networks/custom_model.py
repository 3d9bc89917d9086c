"""Fingerprint and load the function that `model.custom` names. No framework is imported."""

import importlib
import importlib.util
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from upath import UPath

from pixelrail.modules.networks.import_graph import ImportGraph
from pixelrail.runtime.filesystem import download_files, list_files
from pixelrail.runtime.hashing import compute_digest
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.model_card import BackboneCard


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Cached bytecode is stale after an edit that keeps the file's size and mtime second."""
        return self.source_to_code(self.get_data(self.path), self.path)


class _GraphFinder:
    """Imports the user's modules from the files that were fingerprinted.

    It stays in `sys.meta_path`, because a layer may import a module when it is first called.
    """

    def __init__(self) -> None:
        self.import_graph = ImportGraph()
        self._source_digest = ""

    def activate(self, import_graph: ImportGraph, source_digest: str) -> None:
        """Unload the user's modules, unless they were loaded from exactly this source."""
        is_same_source = source_digest == self._source_digest
        if not is_same_source or import_graph.modules != self.import_graph.modules:
            for name, module in import_graph.modules.items():
                if not module.is_installed:
                    sys.modules.pop(name, None)
        self.import_graph, self._source_digest = import_graph, source_digest
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        module = self.import_graph.modules.get(name)
        if module is None or module.is_installed:
            return None
        if module.path is None:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = module.search_locations
            return spec
        return importlib.util.spec_from_file_location(
            name,
            module.path,
            loader=_SourceLoader(name, str(module.path)) if module.path.suffix == ".py" else None,
            submodule_search_locations=module.search_locations,
        )


_finder = _GraphFinder()


def describe_custom_model(import_path: str) -> BackboneCard:
    """Return a card whose digest covers the file and its imports, so that an edit retrains."""
    location, name = _split_import_path(import_path)
    _, source_digest = _scan_sources(location)
    return BackboneCard(
        name=name, source=import_path, license=None, digest=compute_digest(name, source_digest)
    )


def load_builder(import_path: str) -> Callable[..., Any]:
    """Return the function as its files define it now, even if this process imported them before."""
    location, name = _split_import_path(import_path)
    _finder.activate(*_scan_sources(location))
    is_script = location.endswith(".py")
    namespace = runpy.run_path(location) if is_script else vars(importlib.import_module(location))
    if name not in namespace:
        raise UsageError(f"model.custom: {location} has no function `{name}`.")
    return namespace[name]


def _scan_sources(location: str) -> tuple[ImportGraph, str]:
    """Return the import graph of a file or module, and a digest of its source."""
    graph = ImportGraph()
    try:
        if location.endswith(".py"):
            entry_module = graph.add_script(Path(location).absolute())
        else:
            graph.add_module(location, include_installed=True)
            entry_module = graph.modules[location]
        sources = [(name, compute_digest(module.content)) for name, module in graph.modules.items()]
        versions = sorted(graph.library_versions.items())
        return graph, compute_digest(entry_module.content, sorted(sources), versions)
    except (KeyError, OSError):
        raise UsageError(f"model.custom: there is no module or file {location}.") from None


def _split_import_path(import_path: str) -> tuple[str, str]:
    location, _, name = import_path.rpartition(":")
    if not location:
        raise UsageError(f"model.custom: {import_path} is not MODULE:FUNCTION or FILE.py:FUNCTION.")
    return _download_script(UPath(location)) if "://" in location else location, name


def _download_script(script: UPath) -> str:
    """Copy a script in a bucket, with the modules in its directory tree, and return its path."""
    names = [name for name in list_files(script.parent) if name.endswith(".py")]
    if script.name not in names:
        raise UsageError(f"model.custom: there is no Python file {script}.")
    return str(download_files(script.parent, names) / script.name)
