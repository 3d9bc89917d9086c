import apache_beam as beam
import pytest


@pytest.fixture(autouse=True, scope="module")
def in_process_beam():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            beam.options.pipeline_options.StandardOptions, "DEFAULT_RUNNER", "FnApiRunner"
        )
        yield
