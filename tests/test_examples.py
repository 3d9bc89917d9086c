from pathlib import Path

import pytest

from pixelrail.data.audit.auditor import audit_data
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.config.loader import load_config

EXAMPLES = Path(__file__).parents[1] / "examples"
DATA = {
    "resnet50-classifier.yaml": ("trash", "cardboard"),
    "pets-unet.yaml": ("pets/trimaps.csv", "border"),
    "cracks-tiled.yaml": ("cracks", "crack"),
}


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.glob("*.yaml")))
def test_example_config_accepts_its_dataset(example, shared_data):
    data, expected_class = DATA[example]
    audit = audit_data(
        load_config(EXAMPLES / example, [f"data.path={shared_data / data}"]), list_target_formats()
    ).audit
    assert audit.ok and expected_class in audit.classes
