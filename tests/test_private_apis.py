"""A TFX or Beam upgrade should need a review of only two files."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
COMPATIBILITY_FILES = {"components/base.py", "pipeline/runners/tfx_compat.py"}
INTERNAL_MODULE = re.compile(
    r"tfx\.(orchestration\.(portable|local|beam)|dsl\.compiler|components\.(util|tuner\.executor))"
    r"|apache_beam\.runners"
)
STANDARD_LIBRARY_NAMES = {"_exit", "_asdict", "_replace"}


def find_private_uses(source: str) -> set[str]:
    """Return the internal modules and the private attributes that `source` does not define."""
    modules, attributes, defined = set(), set(), set(STANDARD_LIBRARY_NAMES)
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=aliases):
                modules |= {alias.name for alias in aliases}
            case ast.ImportFrom(module=module, names=aliases):
                modules |= {f"{module}.{alias.name}" for alias in aliases}
            case (
                ast.FunctionDef(name=name)
                | ast.Name(id=name, ctx=ast.Store())
                | ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store())
            ):
                defined.add(name)
            case ast.Attribute(attr=name) if re.match(r"_[^_]|DEFAULT_RUNNER", name):
                attributes.add(name)
    return set(filter(INTERNAL_MODULE.match, modules)) | (attributes - defined)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("self._make_beam_pipeline()", {"_make_beam_pipeline"}),
        ("StandardOptions.DEFAULT_RUNNER = 'FnApiRunner'", {"DEFAULT_RUNNER"}),
        ("from tfx.components.util import udf_utils", {"tfx.components.util.udf_utils"}),
        ("self._rows = []; print(self._rows)", set()),
    ],
)
def test_find_private_uses_reports_only_external_names(source, expected):
    assert find_private_uses(source) == expected


def test_private_apis_occur_only_in_compatibility_files():
    uses = {
        path.relative_to(ROOT).as_posix(): names
        for package in ("components", "pipeline", "kubeflow")
        for path in (ROOT / package).rglob("*.py")
        if (names := find_private_uses(path.read_text()))
    }
    assert set(uses) == COMPATIBILITY_FILES, uses
