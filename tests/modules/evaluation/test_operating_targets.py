import pytest

from pixelrail.modules.evaluation.operating_targets import list_sample_shortfalls, resolve_targets
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.dataset import Audit, SplitCounts
from pixelrail.schema.records.operating_points import OperatingTarget

CLASSES = ("dent", "good")


def make_config(**gate):
    return Config(data={"path": "."}, gate=gate)


def test_resolve_targets_matches_spelling_of_classes():
    config = make_config(min_recall={"Dent": 0.9}, min_precision={"dent": 0.8})
    expected = {"dent": OperatingTarget(min_recall=0.9, min_precision=0.8)}
    assert resolve_targets(config, CLASSES) == expected


@pytest.mark.parametrize(
    ("minimums", "message"),
    [({"dnet": 0.9}, "no class `dnet`. It has: `dent`"), ({"dent": 0.9, "Dent": 0.8}, "two min")],
)
def test_resolve_targets_rejects_unknown_and_repeated_class(minimums, message):
    with pytest.raises(UsageError, match=message):
        resolve_targets(make_config(min_recall=minimums), CLASSES)


def test_list_sample_shortfalls_states_required_count():
    counts = {"dent": 44, "good": 45}
    audit = Audit(task="classify", classes=CLASSES, counts=SplitCounts(), eval_source_counts=counts)
    (reason,) = list_sample_shortfalls(make_config(min_recall=dict.fromkeys(CLASSES, 0.95)), audit)
    assert "dent (0.95) needs 45 independent images" in reason and "target to 0.949" in reason
