"""Load-test the gateway, LitServe and BentoML on loopback, in alternating rounds."""

import contextlib
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import psutil

from benchmarks.comparisons.training import train_default_model
from benchmarks.context import PIXELRAIL, BenchmarkContext, get_expert_flags
from benchmarks.http_load import (
    ServerProcess,
    TimedResponse,
    compute_throughput,
    read_images,
    send_requests,
    start_server,
)
from benchmarks.interleaving import signal_tree
from benchmarks.processes import ROOT, CommandFailedError
from benchmarks.results import Cost, Measurement, PeerComparison
from pixelrail.runtime.concurrency import count_cores
from pixelrail.runtime.formatting import format_count

CLIENT_COUNT = 32
ROUND_COUNT = 3
PEERS = ("LitServe", "BentoML")


def measure_serving(
    dataset: str, target: float | None, context: BenchmarkContext, seconds: int
) -> Iterator[Measurement]:
    """Compare with each peer in its best configuration: one worker, or one per core."""
    run, images = train_default_model(context), read_images(context.data_directory / dataset, 200)
    context.measure_peer("timm_model")  # downloads the weights
    commands = {("", 1): ([PIXELRAIL, "serve", run.output_directory], "/v1/predict")}
    for peer, worker_count in itertools.product(PEERS, sorted({1, count_cores()})):
        command = [context.peer_python, ROOT / f"benchmarks/peers/serve_{peer.lower()}.py"]
        command += ["--workers", worker_count, "--threads", count_cores() // worker_count]
        commands[peer, worker_count] = [*command, *get_expert_flags()], "/predict"

    under_load, latencies = defaultdict(list), defaultdict(list)
    with contextlib.ExitStack() as stack:
        servers = {}
        for key, (command, route) in commands.items():
            servers[key] = server = stack.enter_context(start_server(command, route, images[0]))
            stack.callback(signal_tree, psutil.Process(server.pid), psutil.Process.resume)
            _apply_load(server, images, seconds / 2, CLIENT_COUNT)  # the first batches are slow
        for _, (key, server) in itertools.product(range(ROUND_COUNT), servers.items()):
            responses = _apply_load(server, images, seconds, CLIENT_COUNT)
            under_load[key].append(1 / compute_throughput(responses))
            latencies[key] += [item.seconds for item in _apply_load(server, images, seconds / 4, 1)]

    metrics = {"time per request under load": under_load, "single-request latency": latencies}
    for metric, samples in metrics.items():
        medians = {key: statistics.median(values) for key, values in samples.items()}
        for peer in PEERS:
            best_key = min((key for key in medians if key[0] == peer), key=medians.__getitem__)
            yield PeerComparison(
                workload=f"`serve`, `{dataset}` images, {run.describe_model()}, {metric}",
                cost=Cost(seconds=medians["", 1]),
                peer=f"{peer} at 224 px, {format_count(best_key[1], 'worker')}",
                peer_cost=Cost(seconds=medians[best_key]),
                target=target if samples is under_load else None,
            )


def _apply_load(
    server: ServerProcess, images: Sequence[bytes], seconds: float, client_count: int
) -> list[TimedResponse]:
    """Leave the server suspended afterwards, because an idle peer polls its queue."""
    process = psutil.Process(server.pid)
    signal_tree(process, psutil.Process.resume)
    responses = send_requests(server, images, seconds, client_count)
    signal_tree(process, psutil.Process.suspend)
    if failed := [item for item in responses if item.status != 200]:
        raise CommandFailedError(
            f"{process.cmdline()} failed {len(failed)} of {len(responses)} requests: "
            f"status {failed[0].status}, {failed[0].body[:200]!r}"
        )
    return responses
