import os
import sys

import pytest
from image_datasets import write_files

from pixelrail.modules.networks.custom_model import describe_custom_model, load_builder
from pixelrail.schema.errors import UsageError

BUILD = "\ndef build(): return WIDTH"
DYNAMIC_IMPORT = "import importlib\nWIDTH = importlib.import_module({}).WIDTH"
ADD_PATH = "import os, sys\nsys.path.insert(0, os.path.join(os.path.dirname(__file__), 'lib'))\n"
# The entry point, its source, and the module that defines WIDTH.
CASES = {
    "transitive": ("own.py", "from blocks import WIDTH" + BUILD, "sizes.py"),
    "lazy": ("own.py", "def build():\n import sizes\n return sizes.WIDTH", "sizes.py"),
    "namespace": ("own.py", "from nets.deep.sizes import WIDTH" + BUILD, "nets/deep/sizes.py"),
    "literal": ("own.py", DYNAMIC_IMPORT.format("'sizes'") + BUILD, "sizes.py"),
    "computed": ("own.py", DYNAMIC_IMPORT.format("'SIZES'.lower()") + BUILD, "sizes.py"),
    "sys.path": ("own.py", ADD_PATH + "from sizes import WIDTH" + BUILD, "lib/sizes.py"),
    "relative": ("nets.own", "from . import sizes\nWIDTH = sizes.WIDTH" + BUILD, "nets/sizes.py"),
    "parent": ("nets.own", "from nets import WIDTH" + BUILD, "nets/__init__.py"),
    "absolute": ("nets.own", "from blocks import WIDTH" + BUILD, "sizes.py"),
}


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(("entry_point", "source", "edited_name"), CASES.values(), ids=CASES)
def test_load_builder_reloads_edited_import(tmp_path, entry_point, source, edited_name):
    write_files(
        tmp_path, {"blocks.py": "from sizes import WIDTH", "own.py": source, "nets/own.py": source}
    )
    import_path = f"{tmp_path}/own.py:build"
    if entry_point != "own.py":
        sys.path.insert(0, str(tmp_path))
        import_path = f"{entry_point}:build"
    digests = []
    for width in (1, 1, 2):
        write_files(tmp_path, {edited_name: f"WIDTH = {width}"})
        os.utime(tmp_path / edited_name, (1, 1))  # cached bytecode would look current
        digests.append(describe_custom_model(import_path).digest)
        assert load_builder(import_path)() == width
    assert digests[0] == digests[1] != digests[2]


def test_describe_custom_model_ignores_unimported_file(tmp_path):
    write_files(tmp_path, {"own.py": "import numpy, PIL, json" + BUILD})
    before = describe_custom_model(f"{tmp_path}/own.py:build").digest
    write_files(tmp_path, {"unrelated.py": "WIDTH = 1"})
    assert describe_custom_model(f"{tmp_path}/own.py:build").digest == before


def test_describe_custom_model_changes_with_library_version(tmp_path):
    write_files(tmp_path, {"own.py": "import blocklib", "site-packages/blocklib.py": ""})
    sys.path.insert(0, str(tmp_path / "site-packages"))
    digests = set()
    for version in ("1.0", "2.0"):
        content = f"Name: blocklib\nVersion: {version}\n"
        write_files(tmp_path, {"site-packages/blocklib.dist-info/METADATA": content})
        digests.add(describe_custom_model(f"{tmp_path}/own.py:build").digest)
    assert len(digests) == 2


@pytest.mark.parametrize("import_path", ["absent.py:build", "absent.module:build", ".own:build"])
def test_describe_custom_model_rejects_missing_source(import_path):
    with pytest.raises(UsageError, match="no module or file"):
        describe_custom_model(import_path)
