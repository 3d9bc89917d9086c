import time

import pytest
from history_builder import HistoryBuilder

from pixelrail.pipeline.operations import lock
from pixelrail.schema.errors import UsageError

TWO_DAYS_SECONDS = 48 * 3600


@pytest.fixture
def builder(tmp_path):
    return HistoryBuilder(tmp_path)


def list_states(builder):
    return [run.state for run in builder.open_history().runs]


def test_runs_marks_locked_run_killed_after_lock_release(builder):
    with lock.lock_directory(builder.output_directory, "a run"):
        builder.save_run("first", "running", locked=True)
        assert list_states(builder) == ["running"]
    assert list_states(builder) == ["killed"]
    with lock.lock_directory(builder.output_directory, "a run"):
        builder.save_run("second", "running", locked=True)
        assert list_states(builder) == ["killed", "running"]


def test_runs_marks_unlocked_run_killed_after_inactivity_timeout(builder):
    builder.save_run("new", "running")
    builder.save_run("inactive", "running", started=time.time() - TWO_DAYS_SECONDS)
    builder.save_run("long", "running", started=time.time() - TWO_DAYS_SECONDS)
    builder.add_node("long", "ExampleGen")
    assert list_states(builder) == ["running", "killed", "running"]


def test_find_run_accepts_id_number_or_prefix(builder):
    for name in ("2027-ab", "2027-abc", "2028-x"):
        builder.save_run(name, "failed")
    history = builder.open_history()
    run_ids = [history.find_run(name).run for name in ("2027-ab", "2", "2028")]
    assert run_ids == ["2027-ab", "2027-abc", "2028-x"]
    with pytest.raises(UsageError, match="2 runs whose ids start with 2027"):
        history.find_run("2027")
    with pytest.raises(UsageError, match="no run 4"):
        history.find_run("4")
