"""The nodes from ExampleGen to ChampionCheck, run as real TFX nodes."""

import json

import pytest
from data_nodes import run_data_nodes
from image_datasets import (
    draw_scene,
    encode_image,
    make_class_files,
    make_config,
    make_mask_files,
    write_files,
)

from pixelrail.schema.errors import DataRejectedError


def write_split_manifest(root):
    """JPEGs from site `a` in train; a PNG from site `b` in test."""
    files = make_class_files()
    splits = ["train"] * 14 + ["val"] * 3 + ["test"] * 3
    lines = [f"{name},{name[:3]},{splits[n % 20]},a" for n, name in enumerate(files)]
    files["new.png"] = encode_image(draw_scene(7000, (90, 60)), "PNG")
    lines.append("new.png,cat,test,b")
    return (
        write_files(root, files | {"m.csv": "\n".join(["path,label,split,site", *lines])}) / "m.csv"
    )


def test_data_gate_accepts_new_values_until_schema_is_pinned(tmp_path):
    manifest, output_path = write_split_manifest(tmp_path / "data"), tmp_path / "out"
    result = run_data_nodes(make_config(manifest), output_path, validate=True)
    inferred = (result.list_artifacts("SchemaGen", "schema")[0] / "schema.pbtxt").read_text()
    assert '"JPEG"' in inferred and '"PNG"' not in inferred
    assert '"brightness"' in inferred and '"image"' not in inferred
    assert (
        json.loads((result.list_artifacts("ChampionCheck", "notes")[0] / "notes.json").read_text())
        == []
    )
    transform_schema = (result.list_artifacts("DataGate", "schema")[0] / "schema.pbtxt").read_text()
    assert " ".join(transform_schema.split()) == (
        'feature { name: "image" type: BYTES presence { min_fraction: 1.0 } shape { } }'
    )

    pinned = write_files(tmp_path, {"schema.pbtxt": inferred}) / "schema.pbtxt"
    config = make_config(manifest, data={"schema": str(pinned)})
    with pytest.raises(DataRejectedError) as error:
        run_data_nodes(config, output_path, validate=True)
    format_reason, site_reason = error.value.args
    assert "In test, `format` violates" in format_reason and "PNG" in format_reason
    assert "`slice/site`" in site_reason

    fixed = inferred.replace('value: "JPEG"', 'value: "JPEG" value: "PNG"')
    pinned.write_text(fixed.replace('value: "a"', 'value: "a" value: "b"'))
    assert (
        len(run_data_nodes(config, output_path, validate=True).list_artifacts("DataGate", "schema"))
        == 2
    )


@pytest.mark.slow
def test_data_gate_accepts_over_100_classes(tmp_path):
    data = write_files(
        tmp_path / "data", make_class_files([f"class {n}" for n in range(110)], per_class=5)
    )
    result = run_data_nodes(make_config(data), tmp_path / "out", validate=True)
    assert len(result.read_audit().classes) == 110
    assert result.list_artifacts("DataGate", "schema")


@pytest.mark.slow
def test_data_gate_accepts_masks(tmp_path):
    result = run_data_nodes(
        make_config(write_files(tmp_path / "data", make_mask_files())),
        tmp_path / "out",
        validate=True,
    )
    assert result.list_artifacts("DataGate", "schema")
