"""Detect serving skew: compare a server's predictions with a version's stored probes."""

from typing import Annotated

from pydantic import Field

from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.concurrency import map_ordered
from pixelrail.schema.base import Record
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.model_card import TOLERANCES, ProbeSet
from pixelrail.serving.client import MAX_CONNECTIONS, PredictionClient
from pixelrail.serving.model_version import ModelVersion


class SkewReport(Record):
    ok: bool
    version: int
    probes: int
    max_distance: Annotated[float, Field(alias="max_gap")]
    reasons: tuple[str, ...]


def verify_server(version: ModelVersion, client: PredictionClient) -> SkewReport:
    probe_set = ProbeSet.read(version.probes_path)
    probes, reasons, max_distance, server_versions = probe_set.probes, [], 0.0, set()
    predictions = get_task(version.card.task).predictions
    results = map_ordered(
        probes, lambda probe: client.submit(probe.content), MAX_CONNECTIONS, (InvalidImageError,)
    )
    for index, (probe, remote) in enumerate(results):
        if isinstance(remote, InvalidImageError):
            reasons.append(f"{probe.name}: {remote}")
            continue
        server_versions.add(remote.version)
        if not remote.is_same_task:
            reasons.append(f"The server's model has a different task than {version.card.task}.")
            continue
        if mismatch := predictions.find_class_mismatch(remote.values, version.card):
            reasons.append(mismatch)
            continue
        expected = probe_set.get_probes(remote.variant)[index]
        distance = predictions.compute_distance(dict(expected), remote.values)
        tolerance = TOLERANCES[remote.variant]
        max_distance = max(max_distance, distance)
        if distance > tolerance:
            reasons.append(f"{probe.name}: prediction differs by {distance:.3f} (max {tolerance}).")
    others = sorted(filter(None, server_versions - {version.number}))
    reasons[:0] = [f"The server is on version {other}, not {version.number}." for other in others]
    return SkewReport(
        ok=not reasons,
        version=version.number,
        probes=len(probes),
        max_distance=max_distance,
        reasons=tuple(dict.fromkeys(reasons)),
    )
