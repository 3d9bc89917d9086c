"""Batch jobs: tables, and resuming after an interruption."""

import csv
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from upath import UPath

from pixelrail.schema.errors import UsageError
from pixelrail.serving import Model
from pixelrail.serving.batch import tables
from pixelrail.serving.batch.job import BatchJob
from pixelrail.serving.batch.predictor import BatchPredictor


class CountingModel(Model):
    def submit(self, image):
        self.submitted.append(Path(image).name)
        return super().submit(image)


@pytest.fixture
def run_job(classification_run, images, tmp_path, monkeypatch):
    """Predict on `in/0.jpg` to `in/5.jpg`, and return the names of the files that were read."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for index, path in enumerate(images[:6]):
        shutil.copy(path, f"in/{index}.jpg")

    def run(csv_path=None, parquet_path=None, *, resume=False, interrupt_after=None, **options):
        model = CountingModel(options.pop("out", classification_run.out), **options)
        model.submitted = []
        job = BatchJob(BatchPredictor(["in"]), model.card, csv_path, parquet_path)
        try:
            with job.open_results(model, resume) as results:
                list(islice(results, interrupt_after))
                if interrupt_after:
                    raise InterruptedError
        except InterruptedError:
            pass
        return model.submitted

    return run


def read_files(directory):
    return {
        str(p.relative_to(directory)): p.read_bytes() for p in directory.rglob("*") if p.is_file()
    }


def test_job_writes_typed_parquet_in_row_groups(run_job, model, monkeypatch):
    monkeypatch.setattr(tables, "ROW_GROUP_SIZE", 3)
    Path(os.fsdecode(b"in/\xff.jpg")).write_text("not an image")
    run_job("t.csv", "t.parquet")
    table, expected = pq.read_table("t.parquet"), model.predict("in/0.jpg")
    types = [table.schema.field(name).type for name in ("label", "score", "unsure", "version")]
    assert types == [pa.string(), pa.float64(), pa.bool_(), pa.int64()]
    first, *_, invalid = table.to_pylist()
    assert (first["label"], first["error"]) == (expected.labels[0], None)
    assert first["score"] == pytest.approx(expected.scores[0], abs=1e-4)
    assert (invalid["path"], invalid["score"]) == ("in/\\xff.jpg", None) and invalid["error"]
    assert (len(table), pq.read_metadata("t.parquet").num_row_groups) == (7, 3)
    row = next(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert list(row) == table.column_names and row["unsure"] == json.dumps(first["unsure"])
    assert sorted(os.listdir()) == ["in", "t.csv", "t.parquet"]


def test_job_resumes_and_recomputes_changed_input(run_job):
    run_job("t.csv", interrupt_after=4)
    assert not Path("t.csv").exists()
    status = os.stat("in/1.jpg")
    Path("in/1.jpg").write_bytes(bytes(status.st_size))
    os.utime("in/1.jpg", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_job("t.csv", resume=True) == ["1.jpg", "4.jpg", "5.jpg"]
    run_job("expected.csv")
    assert Path("t.csv").read_text() == Path("expected.csv").read_text()


def test_job_resumes_with_tables_in_bucket(run_job, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    bucket = UPath(f"memory://{tmp_path.name}")
    outputs = str(bucket / "t.csv"), str(bucket / "t.parquet")
    run_job(*outputs, interrupt_after=4)
    assert not bucket.exists()
    assert run_job(*outputs, resume=True) == ["4.jpg", "5.jpg"]
    assert len((bucket / "t.csv").read_text().splitlines()) == 7
    assert len(pq.read_table(pa.BufferReader((bucket / "t.parquet").read_bytes()))) == 6


def test_job_starts_over_without_resume(run_job):
    run_job("t.csv", interrupt_after=4)
    assert len(run_job("t.csv")) == 6


def test_job_rejects_resume_with_changed_model_or_variant(
    run_job, classification_run, copy_output, edit_json
):
    run_job("t.csv", interrupt_after=4, variant="onnx-float32")
    with edit_json(
        (out := copy_output(classification_run)) / "serving/1/assets.extra/card.json"
    ) as card:
        card["model_id"] = "other"
    with pytest.raises(UsageError, match="Cannot resume: the model"):
        run_job("t.csv", resume=True, out=out, variant="onnx-float32")
    with pytest.raises(UsageError, match="variant is float32, and was onnx-float32"):
        run_job("t.csv", resume=True, variant="float32")
    assert run_job("t.csv", resume=True, variant="onnx-float32") == ["4.jpg", "5.jpg"]


def test_job_replaces_only_its_own_files(run_job):
    pq.write_table(pa.table({"path": ["a.jpg"]}), "other.parquet")
    run_job(None, "t.parquet")
    run_job(None, "t.parquet", interrupt_after=1)
    (checkpoint,) = Path().glob(".*.checkpoint")
    checkpoint.unlink()
    with closing(sqlite3.connect(checkpoint, autocommit=True)) as database:
        database.execute("CREATE TABLE results (value)")
    before = read_files(Path())
    for path, message in (
        ("other.parquet", "did not write it"),
        ("in/0.jpg", "did not write it"),
        ("in", "takes a file"),
        ("t.parquet", "not a checkpoint"),
    ):
        with pytest.raises(UsageError, match=message):
            run_job(None, path)
    assert read_files(Path()) == before


def test_job_rejects_concurrent_job_with_same_output(run_job, model):
    job = BatchJob(BatchPredictor(["in"]), model.card, "t.csv", None)
    with job.open_results(model, resume=False), pytest.raises(UsageError, match="Another"):
        run_job("t.csv", resume=True)


def test_predict_without_outputs_imports_no_job_module(classification_run, images):
    # None in `sys.modules` makes an import fail.
    blocked = dict.fromkeys(("sqlite3", "pyarrow", "pixelrail.data.sources.manifest"))
    script = f"import sys; sys.modules |= {blocked}; from pixelrail.cli.main import main; main()"
    command = [sys.executable, "-c", script, "predict", classification_run.out, images[0], "--json"]
    assert json.loads(subprocess.check_output(command))["labels"]


def test_predict_resumes_after_sigkill(cli, segmentation_run, mask_images, tmp_path):
    # The JSON lines exceed a pipe's capacity, so the process cannot end before it is killed.
    names = [f"{'x' * 250}/{'y' * 250}/{'z' * 250}/{index}.jpg" for index in range(48, 0, -1)]
    (tmp_path / names[0]).parent.mkdir(parents=True)
    for index, name in enumerate(names):
        shutil.copy(mask_images[index % len(mask_images)], tmp_path / name)
    (tmp_path / "list.csv").write_text("\n".join(["path", *names, "absent.jpg"]))
    command = ["predict", segmentation_run.out, "list.csv", "--json", "--resume"]
    command += ["--csv=o/t.csv", "--parquet=o/t.parquet", "--masks=o/m", "--overlays=o/m"]
    expected_output = cli(*command, cwd=tmp_path).stdout
    expected_files = read_files(output_directory := tmp_path / "o")
    assert pq.read_table(output_directory / "t.parquet")["path"].to_pylist()[:-1] == names
    shutil.rmtree(output_directory / "m")

    executable = Path(sys.executable).with_name("pixelrail")
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([executable, *command], **options) as process:
        masks = [tmp_path / json.loads(process.stdout.readline())["mask"] for _ in range(6)]
        process.kill()
    assert process.returncode == -signal.SIGKILL
    for name in ("t.csv", "t.parquet"):
        assert (output_directory / name).read_bytes() == expected_files[name]
    masks.pop(0).unlink()
    write_times = [path.stat().st_mtime_ns for path in masks]

    assert cli(*command, cwd=tmp_path).stdout == expected_output
    assert read_files(output_directory) == expected_files
    assert [path.stat().st_mtime_ns for path in masks] == write_times
