"""`python crash_injection.py ARGUMENT...` runs that command once for each line of its input.

A line names where the command gets a SIGKILL: in a node, once its files are written and before ML
Metadata records them; in "NODE shard", with half of a shard written; or "mid-push". It prints the
exit code. Each command is a fork, so that TFX is imported only once.
"""

import multiprocessing
import os
import signal
import sys

from tfx.orchestration.portable.launcher import Launcher

import pixelrail.components.evaluator.component
import pixelrail.components.transform  # noqa: F401
from pixelrail.cli.main import main
from pixelrail.data.storage.shards import SHARD_PATTERN
from pixelrail.modules.export import publishing


def run_until(point):
    run_executor, copy, replace = Launcher._run_executor, publishing._copy_file, os.replace

    def kill_at(current_point):
        if current_point == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def run_executor_and_kill(launcher, execution):
        node_id = execution.pipeline_node.node_info.id
        if point == f"{node_id} shard":
            os.replace = truncate_and_kill
        output = run_executor(launcher, execution)
        kill_at(node_id)
        return output

    def truncate_and_kill(source, target):
        if SHARD_PATTERN.fullmatch(os.path.basename(target)) and "/tasks/" not in str(target):
            os.truncate(source, os.path.getsize(source) // 2)
            kill_at(point)
        replace(source, target)

    def copy_and_kill(source, target):
        copy(source, target)
        kill_at("mid-push")

    Launcher._run_executor, publishing._copy_file = run_executor_and_kill, copy_and_kill
    os.dup2(2, 1)
    main()


if __name__ == "__main__":
    for line in sys.stdin:
        process = multiprocessing.get_context("fork").Process(target=run_until, args=[line.strip()])
        process.start()
        process.join()
        print(process.exitcode, flush=True)
