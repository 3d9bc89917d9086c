import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from image_datasets import make_class_files, write_files


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return write_files(tmp_path / "my data", make_class_files() | {"cat/[b]old.jpg": b""})


def test_check_prints_findings_and_does_not_modify_dataset(cli, dataset):
    original_paths = sorted(dataset.rglob("*"))
    stdout = cli("check", ".", cwd=dataset, env=os.environ | {"COLUMNS": "12"}).stdout
    assert "3 classes: `cat`, `dog`, `owl`" in stdout
    assert "cat/[b]old.jpg" in stdout and "Copy or download it again" in stdout
    assert "cat/[b]old.jpg" in Path(stdout.rpartition(" are in ")[2].strip()).read_text()
    assert sorted(dataset.rglob("*")) == original_paths


def test_check_prints_json_without_importing_frameworks(cli, dataset, tmp_path):
    stub_directory = write_files(tmp_path / "blocked", {"tensorflow.py": "1/0", "tfx.py": "1/0"})
    environment = os.environ | {"PYTHONPATH": str(stub_directory)}
    process = cli("check", dataset, "--json", "--csv", tmp_path / "all.csv", env=environment)
    result = json.loads(process.stdout)
    assert (result["ok"], result["task"], result["counts"]["skipped"]) == (True, "classify", 1)
    assert result["findings"][0]["files"] == ["cat/[b]old.jpg"]
    assert "unreadable" in (tmp_path / "all.csv").read_text()


def test_check_exits_3_with_standard_json_for_rejected_dataset(cli, dataset, tmp_path):
    invalid_manifest = write_files(tmp_path, {"m.csv": "no,header\n"}) / "m.csv"
    for arguments in ([dataset, "--set", "data.max_skipped=0"], [invalid_manifest]):
        process = cli("check", *arguments, "--json", check=False)
        result = json.loads(process.stdout)
        assert (process.returncode, result["ok"], len(result["reasons"])) == (3, False, 1)
        assert result.keys() >= {"task", "classes", "counts", "findings"}


def test_check_never_overwrites_manifest_with_findings(cli, dataset):
    manifest = write_files(dataset, {"m.csv": "path,label\ncat/0.jpg,cat\n"}) / "m.csv"
    assert cli("check", manifest, "--csv", manifest, check=False).returncode == 2
    assert manifest.read_text().startswith("path,label")


@pytest.mark.parametrize("setting", ["gate.slices=[site]", "preprocess.tile=512"])
def test_check_names_setting_incompatible_with_dataset(cli, dataset, setting):
    process = cli("check", dataset, "--set", setting, check=False)
    assert process.returncode == 2 and setting.partition("=")[0] in process.stderr


def test_check_rejects_parquet_suffix_for_csv(cli, dataset, tmp_path):
    process = cli("check", dataset, "--csv", tmp_path / "x.parquet", check=False)
    assert process.returncode == 2 and "--csv writes CSV" in process.stderr
    assert not (tmp_path / "x.parquet").exists()


def test_check_reports_one_error_for_invalid_list_item(cli, dataset):
    process = cli("check", dataset, "--set", "train.metrics=[f2]", check=False)
    (line,) = process.stderr.splitlines()
    assert "`train.metrics: f2`" in line


def test_check_exits_141_for_closed_pipe(dataset):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [Path(sys.executable).with_name("pixelrail"), "check", dataset]
    with open(write_end, "wb") as pipe:
        assert subprocess.run(command, stdout=pipe, check=False).returncode == 141
