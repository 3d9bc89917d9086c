"""The boxes, classes and splits that the audit accepts equal the generated ground truth."""

import functools
import random
import re

import pytest
from image_datasets import make_config, make_image, write_files
from tool_exports import CLASSES, EXPORTS, HEIGHT, SPLITS, WIDTH, generate_samples

from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import inspect_row
from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.tasks.detection.box_labels import decode_label
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.errors import DataRejectedError

SAMPLES = generate_samples()
make_cached_image = functools.cache(make_image)


@pytest.mark.parametrize("name", EXPORTS)
def test_audit_accepts_ground_truth_of_export(tmp_path, name):
    template, export = EXPORTS[name]
    images = {template.format(s=each): make_cached_image(i) for i, each in enumerate(SAMPLES)}
    config = make_config(write_files(tmp_path, images | export(SAMPLES)))
    source, findings = open_source(config, list_target_formats()), FindingCollector()
    rows = list(source.read_rows())
    assert (source.targets.task_name, [row.error for row in rows if row.error]) == ("detect", [])
    inspected = dict(enumerate(inspect_row(row, source.targets, config, None) for row in rows))
    accepted = source.targets.resolve_labels(inspected, config.data, findings).images
    assert not findings.list_findings()
    scale = (WIDTH, HEIGHT) * 2
    assert {
        rows[index].name: (
            rows[index].split,
            [
                (box.label, *(round(x * unit, 2) for x, unit in zip(box[1:5], scale, strict=True)))
                for box in decode_label(image.label)
            ],
        )
        for index, image in accepted.items()
    } == {
        template.format(s=each): (
            SPLITS[each.directory],
            sorted((CLASSES[i], x, y, x + w, y + h) for i, x, y, w, h in each.boxes),
        )
        for each in SAMPLES
    }


@pytest.mark.parametrize(
    "name", ["roboflow_csv", "roboflow_voc", "roboflow_yolo", "kaggle_bbox_strings"]
)
def test_open_source_raises_only_data_errors_for_corrupt_export(tmp_path, name):
    template, export = EXPORTS[name]
    files, generator, errors = export(SAMPLES[:1]), random.Random(0), []
    write_files(tmp_path, {template.format(s=SAMPLES[0]): make_cached_image(0)})
    for _ in range(30):
        file = generator.choice([each for each in sorted(files) if "." in files[each]])
        word = generator.choice(list(re.finditer(r"[\w.]+|\W", files[file])))
        token = generator.choice(["", "nan", "1e400", "-1", "\0", '"', "\n", "[]", "²", "*a"])
        text = word.string[: word.start()] + token + word.string[word.end() :]
        config = make_config(write_files(tmp_path, files | {file: text}))
        try:
            errors += [row.error for row in open_source(config, list_target_formats()).read_rows()]
        except DataRejectedError as error:
            errors.append(error)
    assert any(file in str(error) for error in errors for file in files)
