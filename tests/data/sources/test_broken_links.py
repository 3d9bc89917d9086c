import pytest
from image_datasets import make_class_files, make_config, write_files

from pixelrail.data.audit.auditor import audit_data
from pixelrail.data.sources.broken_links import list_broken_link_rejections
from pixelrail.modules.tasks.registry import list_target_formats


@pytest.mark.parametrize("name", ["fox", "cat/batch-2024.01"])
def test_audit_reports_broken_directory_link(tmp_path, name):
    data = write_files(tmp_path / "data", make_class_files(per_class=10))
    (data / name).symlink_to(tmp_path / "unmounted")
    findings = audit_data(make_config(data), list_target_formats()).audit.findings
    assert [finding.files for finding in findings if finding.kind == "missing"] == [(name,)]
    (reason,) = list_broken_link_rejections(findings)
    assert reason.startswith(f"{name}: ")
