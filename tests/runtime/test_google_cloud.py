"""These tests replace the environment and google.auth's flag, and create no client."""

import sys
from types import SimpleNamespace

import pytest

from pixelrail.runtime import google_cloud


@pytest.mark.parametrize(
    ("user_variables", "url", "is_disabled"),
    [
        ({}, "gs://bucket/a.jpg", False),
        ({}, "memory://bucket/a.jpg", True),
        ({"NO_GCE_CHECK": "true"}, "gs://bucket/a.jpg", True),
    ],
)
def test_create_data_path_restores_metadata_check_for_bucket(
    monkeypatch, user_variables, url, is_disabled
):
    environment, module = dict(user_variables), SimpleNamespace()
    monkeypatch.setattr(google_cloud, "os", SimpleNamespace(environ=environment))
    monkeypatch.setattr(google_cloud, "UPath", str)
    monkeypatch.setitem(sys.modules, "google.auth.compute_engine._metadata", module)
    google_cloud.disable_metadata_check()
    assert environment["NO_GCE_CHECK"] == "true"
    google_cloud.create_data_path(url)
    google_cloud.disable_metadata_check()  # as each node does
    assert (environment["NO_GCE_CHECK"] == "true") == module._NO_GCE_CHECK == is_disabled
