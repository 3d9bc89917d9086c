"""Find the modules that Python source imports, transitively, without executing any of it."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

INSTALL_DIRECTORIES = frozenset({"site-packages", "dist-packages"})
# Pixelrail's own source is in `compute_code_fingerprint`.
EXCLUDED_PACKAGES = sys.stdlib_module_names | {"pixelrail", "__main__"}


@dataclass(frozen=True)
class Module:
    path: Path | None  # None for a namespace package
    search_locations: list[str] | None  # None unless it is a package

    @functools.cached_property
    def content(self) -> bytes:
        return self.path.read_bytes() if self.path else b""

    @property
    def is_installed(self) -> bool:
        paths = [self.path] if self.path else map(Path, self.search_locations or ())
        return all(INSTALL_DIRECTORIES.intersection(path.parts) for path in paths)


class ImportGraph:
    """The user's modules by name, and the versions of the installed libraries that they import."""

    def __init__(self) -> None:
        importlib.invalidate_caches()
        self.modules: dict[str, Module] = {}
        self.library_versions: dict[str, str] = {}
        self._search_path = list(sys.path)

    def add_script(self, path: Path) -> Module:
        """Add the imports of a file, whose directory is searched first, as `python FILE` does."""
        self._search_path.insert(0, str(path.parent))
        script = Module(path, None)
        self._add_imports(script, "")
        return script

    def add_module(self, name: str, *, include_installed: bool = False) -> None:
        """Add a module, its parent packages and their imports. An unknown name is ignored."""
        parent_name = name.rpartition(".")[0]
        if parent_name:
            self.add_module(parent_name, include_installed=include_installed)
        if not name or name in self.modules or name in EXCLUDED_PACKAGES:
            return
        if name in self.library_versions or not (module := self._find_module(name)):
            return
        if module.is_installed and not (parent_name or include_installed):
            self.library_versions[name] = _get_library_version(name)
            return
        self.modules[name] = module
        self._add_imports(module, parent_name if module.search_locations is None else name)

    def _find_module(self, name: str) -> Module | None:
        """`importlib.util.find_spec` would execute parent packages, and trust `sys.modules`."""
        parent_name, _, base_name = name.rpartition(".")
        spec: ModuleSpec | None = None
        if not parent_name:
            # Editable installs have their own finders. One that serves an earlier graph is stale.
            finders = [finder for finder in sys.meta_path if not hasattr(finder, "import_graph")]
            specs = (finder.find_spec(name, None) for finder in finders)
            spec = PathFinder.find_spec(name, self._search_path) or next(filter(None, specs), None)
        elif (parent := self.modules.get(parent_name)) and parent.search_locations:
            spec = PathFinder.find_spec(base_name, parent.search_locations)
        if spec is None:
            return None
        locations = spec.submodule_search_locations
        path = Path(spec.origin) if spec.origin and spec.has_location else None
        return Module(path, None if locations is None else list(locations))

    def _add_imports(self, module: Module, package: str) -> None:
        if not module.path:
            return
        try:
            nodes = list(ast.walk(ast.parse(module.content)))
        except (SyntaxError, ValueError):  # an extension module, or an error that import reports
            return
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        self._search_path += _list_added_directories(calls, module.path.parent)
        for name in _list_imported_names(nodes, package):
            self.add_module(name.removesuffix(".*"))
            if name.endswith(".*"):  # `__all__` may name submodules
                self._add_submodules(name.removesuffix(".*"))
        for call in calls:
            if ast.unparse(call.func).endswith(("import_module", "__import__")) and call.args:
                self._add_dynamic_import(call.args[0], module.path.parent, package)

    def _add_dynamic_import(self, argument: ast.expr, directory: Path, package: str) -> None:
        """A computed name may be any module of the same top-level package or directory."""
        if isinstance(argument, ast.Constant) and not str(argument.value).startswith("."):
            self.add_module(str(argument.value))
        elif package:
            self._add_submodules(package.partition(".")[0])
        else:
            for sibling in pkgutil.iter_modules([str(directory)]):
                self.add_module(sibling.name)
                self._add_submodules(sibling.name)

    def _add_submodules(self, name: str) -> None:
        if (package := self.modules.get(name)) and package.search_locations:
            for submodule in pkgutil.iter_modules(package.search_locations, f"{name}."):
                self.add_module(submodule.name)
                self._add_submodules(submodule.name)


def _list_imported_names(nodes: list[ast.AST], package: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):  # a relative import outside a package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _list_added_directories(calls: list[ast.Call], directory: Path) -> Iterator[str]:
    """Yield the directories that the string literals of a call on `sys.path` may name."""
    for call in calls:
        if ast.unparse(call.func) in ("sys.path.insert", "sys.path.append"):
            constants = [node for node in ast.walk(call) if isinstance(node, ast.Constant)]
            constants.sort(key=lambda node: (node.lineno, node.col_offset))
            parts = [node.value for node in constants if isinstance(node.value, str)]
            for base in (directory, directory.parent, Path.cwd()):
                yield str(base.joinpath(*parts))


def _get_library_version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:  # the distribution has another name, as Pillow does
        return " ".join(map(metadata.version, metadata.packages_distributions().get(name, ())))
