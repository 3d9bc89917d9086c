import errno

from pixelrail.runtime.os_errors import describe_os_error


def test_describe_os_error_names_file_cause_and_remedy():
    message = describe_os_error(OSError(errno.ENOSPC, "No space left on device", "out/a"))
    assert message.startswith("out/a: No space left on device. Free some disk space")
    assert describe_os_error(OSError("other cause")) == "other cause"
