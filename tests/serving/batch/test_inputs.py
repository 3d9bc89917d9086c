import pytest

from pixelrail.schema.errors import MissingFileError
from pixelrail.serving.batch.inputs import BatchInputs

FILES = ("b/2.jpg", "a/1.jpg", "a/x, y.jpg")


@pytest.fixture
def read_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in FILES:
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).touch()

    def read(text, *other_paths):
        (tmp_path / "data/list.csv").write_text(text)
        return list(BatchInputs(["data/list.csv", *other_paths], lambda path: False))

    return read


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ('path\nb/2.jpg\na/1.jpg\n"a/x, y.jpg"\n', FILES),
        ("b/2.jpg\na/1.jpg\na/x, y.jpg\n", FILES),
        ("label,Image Path\nphoto,./b/2.jpg\n,a\\1.jpg\n", ("./b/2.jpg", "a\\1.jpg")),
        ("site;file\nnorth;/old/b/2.jpg\nsouth;/old/a/1.jpg\n", ("/old/b/2.jpg", "/old/a/1.jpg")),
        ("id\n2\n1\n", ("2", "1")),
        ("id,label\n2,photo\n1,cat\n", ("2", "1")),
        ("b/2.jpg cat\na/1.jpg dog\n", FILES[:2]),
        ("Export\npath,site\nb/2.jpg,north\na/1.jpg,south\n", FILES[:2]),
    ],
)
def test_batch_inputs_keep_manifest_order_and_names(read_inputs, tmp_path, text, expected_names):
    names, paths = zip(*read_inputs(text), strict=True)
    assert names == expected_names
    expected_paths = [tmp_path / "data" / name for name in FILES[: len(names)]]
    assert [tmp_path / path for path in paths] == expected_paths


def test_batch_inputs_keep_repeated_missing_and_empty_rows(read_inputs):
    inputs = read_inputs("path,note\na/1.jpg,\na/3.jpg,\n,none\na/1.jpg,\n", "data/b")
    assert [item.name for item in inputs] == ["a/1.jpg", "a/3.jpg", "", "a/1.jpg", "data/b/2.jpg"]
    assert isinstance(inputs[2].path, MissingFileError)
