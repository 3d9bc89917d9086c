import socket
import subprocess
import sys

import pytest

from pixelrail.pipeline.operations import lock
from pixelrail.schema.output_directory import OutputDirectory

HOLDER_SCRIPT = """
import sys
from pixelrail.pipeline.operations.lock import lock_directory
from pixelrail.schema.output_directory import OutputDirectory
with lock_directory(OutputDirectory.from_path(sys.argv[1]), "a nightly run"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def directory(tmp_path):
    return OutputDirectory.from_path(tmp_path)


@pytest.fixture
def holder_process(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER_SCRIPT, tmp_path], **pipes) as process:
        assert process.stdout.readline() == b"held\n"
        yield process


def test_lock_directory_error_names_holder(directory, holder_process):
    with pytest.raises(lock.DirectoryLockedError) as error, lock.lock_directory(directory, "a run"):
        pass
    expected = f"a nightly run (process {holder_process.pid} on {socket.gethostname()}, since 20"
    assert expected in str(error.value)
    assert lock.get_lock_holder(directory).pid == holder_process.pid
    assert not lock.is_lock_owner(directory)


def test_lock_directory_is_released_on_kill(directory, holder_process):
    holder_process.kill()
    holder_process.wait()
    assert lock.get_lock_holder(directory) is None
    with lock.lock_directory(directory, "a run"):
        assert lock.is_lock_owner(directory)


def test_lock_directory_is_released_on_error(directory):
    with pytest.raises(ZeroDivisionError), lock.lock_directory(directory, "a run"):
        raise ZeroDivisionError
    with lock.lock_directory(directory, "a prune"):
        assert lock.get_lock_holder(directory).operation == "a prune"


def test_lock_directory_skips_bucket():
    directory = OutputDirectory.from_path("memory://bucket/unlocked")
    with lock.lock_directory(directory, "a run"), lock.lock_directory(directory, "another"):
        assert not lock.is_lock_owner(directory)
