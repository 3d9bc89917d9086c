import pytest

from pixelrail.runtime import hashing

compute_fingerprint = hashing.compute_code_fingerprint.__wrapped__


@pytest.fixture
def nested_module(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing.resources, "files", lambda package: tmp_path)
    module = tmp_path / "tasks" / "detection" / "model.py"
    module.parent.mkdir(parents=True)
    module.write_text("WIDTH = 1")
    return module


def test_code_fingerprint_changes_with_edit_in_nested_subpackage(nested_module):
    before = compute_fingerprint()
    nested_module.write_text("WIDTH = 2")
    assert compute_fingerprint() != before


def test_code_fingerprint_ignores_bytecode(nested_module):
    before = compute_fingerprint()
    (nested_module.parent / "__pycache__").mkdir()
    (nested_module.parent / "__pycache__" / "model.pyc").write_bytes(b"bytecode")
    assert compute_fingerprint() == before
