import os

import pytest
from upath import UPath

from pixelrail.schema.errors import UsageError
from pixelrail.serving.export.directory_writer import write_export

MANIFEST = "pixelrail-export.json"
OLD = {"card.json": b"old card", "int8.onnx": b"old int8", "model.onnx": b"old model"}
NEW = {"card.json": b"new card", "model.onnx": b"new model"}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != MANIFEST}


def test_write_export_replaces_earlier_export_and_keeps_other_files(tmp_path):
    write_export(UPath(tmp_path), OLD)
    (tmp_path / "notes.txt").write_bytes(b"notes")
    write_export(UPath(tmp_path), NEW)
    assert read_files(tmp_path) == NEW | {"notes.txt": b"notes"}


@pytest.mark.parametrize("has_export", [False, True])
@pytest.mark.parametrize("name", ["card.json", "model.onnx", MANIFEST])
def test_write_export_rejects_foreign_or_edited_file(tmp_path, name, has_export):
    if has_export:
        write_export(UPath(tmp_path), OLD)
    (tmp_path / name).write_bytes(b"{}")
    before = read_files(tmp_path)
    with pytest.raises(UsageError, match="another directory"):
        write_export(UPath(tmp_path), NEW)
    assert read_files(tmp_path) == before and (tmp_path / name).read_bytes() == b"{}"


@pytest.mark.parametrize("step", range(3))
@pytest.mark.parametrize("function_name", ["fsync", "unlink", "replace"])
def test_write_export_never_mixes_models_when_interrupted(
    tmp_path, monkeypatch, function_name, step
):
    write_export(UPath(tmp_path), OLD)
    function, calls = getattr(os, function_name), []

    def interrupt_call(*arguments, **options):
        calls.append(arguments)
        if len(calls) == step + 1:
            raise KeyboardInterrupt
        return function(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, function_name, interrupt_call)
        write_export(UPath(tmp_path), NEW)
    assert (files := read_files(tmp_path)) == OLD or "model.onnx" not in files
    write_export(UPath(tmp_path), NEW)
    assert read_files(tmp_path) == NEW
