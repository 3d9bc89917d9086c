import shutil

import pytest
from history_builder import HistoryBuilder
from ml_metadata.proto.metadata_store_pb2 import Event

from pixelrail.pipeline.operations import lock
from pixelrail.pipeline.operations.promote import keep_served_model, promote_held_model
from pixelrail.pipeline.operations.rollback import roll_back_version
from pixelrail.schema.errors import ModelRejectedError, PixelrailError, UsageError
from pixelrail.schema.records.model_card import ModelCard


@pytest.fixture
def builder(tmp_path):
    """Versions 1, 2 and 3, each with the model of that number."""
    builder = HistoryBuilder(tmp_path)
    for _ in range(3):
        builder.add_run()
    return builder


def read_served_state(builder):
    """Return the served version number, its model number and its `rollback_of`."""
    number = builder.output_directory.get_served_version()
    version = builder.output_directory.get_version_path(number)
    model = int((version / "saved_model.pb").read_text().rpartition("/")[2])
    return number, model, ModelCard.from_saved_model(version).rollback_of


def test_roll_back_version_moves_backward_without_cycles(builder):
    roll_back_version(builder.open_history())
    assert read_served_state(builder) == (4, 2, 2)
    roll_back_version(builder.open_history())
    assert read_served_state(builder) == (5, 1, 1)
    with pytest.raises(UsageError, match="oldest model"):
        roll_back_version(builder.open_history())
    roll_back_version(builder.open_history(), 3)
    assert read_served_state(builder) == (6, 3, 3)


def test_roll_back_version_skips_previously_rolled_back_model(builder):
    roll_back_version(builder.open_history())
    builder.add_run("held")
    promote_held_model(builder.open_history())
    roll_back_version(builder.open_history())
    assert read_served_state(builder) == (6, 2, 2)
    keep_served_model(builder.open_history())
    roll_back_version(builder.open_history())
    assert read_served_state(builder) == (8, 1, 1)


def test_roll_back_version_skips_incomplete_version(builder):
    (builder.output_directory.get_version_path(2) / "saved_model.pb").unlink()
    with pytest.raises(UsageError, match=r"is missing or incomplete\. Earlier versions: 1"):
        roll_back_version(builder.open_history(), 2)
    roll_back_version(builder.open_history())
    assert read_served_state(builder) == (4, 1, 1)


def test_roll_back_version_records_execution_without_updating_artifact(builder):
    model = builder.artifacts["artifacts/Trainer/model/2"]
    before = builder.store.get_artifacts_by_id([model])
    roll_back_version(builder.open_history())
    (execution,) = builder.store.get_executions_by_type("pixelrail_release")
    (event,) = builder.store.get_events_by_execution_ids([execution.id])
    assert (event.type, event.artifact_id) == (Event.INPUT, model)
    assert builder.store.get_artifacts_by_id([model]) == before


def test_promote_held_model_pushes_latest_once_and_ends_hold(builder):
    roll_back_version(builder.open_history())
    builder.add_run("held")
    builder.add_run("held", name="newer")
    builder.add_run("refused")
    promote_held_model(builder.open_history())
    assert read_served_state(builder) == (5, 5, None)
    with pytest.raises(UsageError, match="already released as version 5"):
        promote_held_model(builder.open_history(), "newer")
    with pytest.raises(UsageError, match="no held model to promote"):
        promote_held_model(builder.open_history())


def test_promote_held_model_works_without_champion(tmp_path):
    builder = HistoryBuilder(tmp_path)
    builder.add_run("held")
    promote_held_model(builder.open_history())
    assert read_served_state(builder) == (1, 1, None)


def test_promote_held_model_rejects_changed_champion(builder):
    builder.add_run("held", name="stale")
    roll_back_version(builder.open_history())
    with pytest.raises(ModelRejectedError, match="against version 3, but version 4 is served"):
        promote_held_model(builder.open_history(), "stale")
    assert read_served_state(builder) == (4, 2, 2)


def test_promote_held_model_rejects_refused_run(builder):
    builder.add_run("refused", name="worse", verdict={"reasons": ("It is worse.",)})
    with pytest.raises(ModelRejectedError, match="It is worse"):
        promote_held_model(builder.open_history(), "worse")


def test_promote_held_model_rejects_deleted_model(builder):
    builder.add_run("held")
    shutil.rmtree(builder.output_directory.artifacts / "Trainer")
    with pytest.raises(PixelrailError, match="is missing"):
        promote_held_model(builder.open_history())


def test_promote_held_model_keeps_rollback_when_nothing_is_held(builder):
    builder.add_run("held")  # superseded by the rollback
    roll_back_version(builder.open_history())
    promote_held_model(builder.open_history())
    assert read_served_state(builder) == (5, 2, None)


def test_keep_served_model_ignores_held_model(builder):
    roll_back_version(builder.open_history())
    builder.add_run("held")
    keep_served_model(builder.open_history())
    assert read_served_state(builder) == (5, 2, None)


@pytest.mark.parametrize("operation", [roll_back_version, promote_held_model, keep_served_model])
def test_release_operations_reject_locked_directory(builder, operation):
    with (
        lock.lock_directory(builder.output_directory, "a run"),
        pytest.raises(lock.DirectoryLockedError),
    ):
        operation(builder.open_history())
