"""Drift detection on synthetic features with a rare class and skewed confidence."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import stdtr

from pixelrail.modules.evaluation.drift_profile import (
    DriftFeatureExtractor,
    Observations,
    build_drift_reference,
)
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.serving.monitoring import traffic
from pixelrail.serving.monitoring.drift import accumulate_moments, compute_t_tail, detect_drift

CLASSES = ("glass", "paper", "rare")
CLASS_CENTERS = np.random.default_rng(0).normal(size=(3, 64))


def make_observations(image_count, seed, class_mix=(0.55, 0.42, 0.03)):
    random = np.random.default_rng(seed)
    labels = random.choice(3, image_count, p=class_mix)
    confidence = 1 - 0.6 * random.beta(0.3, 3, image_count)
    other_probability = (1 - confidence)[:, None] / 2
    return Observations(
        features=CLASS_CENTERS[labels] + random.standard_t(4, (image_count, 64)),
        probabilities=np.where(np.eye(3)[labels], confidence[:, None], other_probability),
        confidence=confidence,
        size=np.where(random.random((image_count, 1)) < 0.02, [3000, 4000], [384, 512]),
        brightness=random.normal(0.6, 0.08, image_count),
    )


REFERENCE = build_drift_reference(make_observations(512, 1), make_observations(300, 2))


def run_drift_test(observations, reference=REFERENCE):
    return detect_drift(
        reference,
        accumulate_moments([DriftFeatureExtractor(reference.space).extract_features(observations)]),
        CLASSES,
    )


@pytest.mark.slow
@pytest.mark.parametrize("held_out_count", [2, 25, 300])
@pytest.mark.parametrize("image_count", [20, 30, 300])
def test_detect_drift_false_alarm_rate_is_at_most_5_percent(held_out_count, image_count):
    references = [
        build_drift_reference(
            make_observations(100, seed), make_observations(held_out_count, seed + 10)
        )
        for seed in range(10)
    ]
    alarms = [
        run_drift_test(make_observations(image_count, 99 + index), references[index % 10]).drifted
        for index in range(100)
    ]
    assert sum(alarms) <= 5


@pytest.mark.parametrize(
    ("field", "transform", "reason"),
    [
        ("brightness", lambda old: old / 2, "Brightness fell from 60% to 3"),
        ("confidence", lambda old: old * 0.7, "Confidence fell"),
        ("size", lambda old: old * 4, "Size: the typical image side rose"),
        ("size", lambda old: old[:, ::-1], "Shape: the aspect ratio fell from 1.33 to 0.75"),
        ("features", lambda old: old * 2, "Features: the images differ"),
        (
            "features",
            lambda old: old + 2 * (CLASS_CENTERS[0] - CLASS_CENTERS[1]),
            "Features: the content",
        ),
    ],
)
def test_detect_drift_names_shifted_feature(field, transform, reason):
    observations = make_observations(40, 3)
    report = run_drift_test(
        replace(observations, **{field: transform(getattr(observations, field))})
    )
    assert report.drifted and any(line.startswith(reason) for line in report.reasons)
    assert all(line.split()[0] == reason.split()[0] for line in report.reasons)


def test_detect_drift_names_class_of_shifted_class_mix():
    report = run_drift_test(make_observations(100, 3, class_mix=(0.3, 0.2, 0.5)))
    assert any(reason.startswith("Class mix: rare rose") for reason in report.reasons)


def test_detect_drift_ignores_significant_but_small_effect():
    observations = make_observations(20_000, 3)
    report = run_drift_test(replace(observations, brightness=observations.brightness + 0.025))
    assert min(shift.p_value for shift in report.shifts) < 0.001 and not report.drifted


def test_detect_drift_reports_too_few_images():
    report = run_drift_test(replace(make_observations(5, 3), brightness=np.zeros(5)))
    assert not report.has_enough_images and not report.drifted and "Too few" in report.reasons[0]


def test_build_drift_reference_size_is_independent_of_image_count():
    small, large = (
        build_drift_reference(make_observations(n, 1), make_observations(n, 2)).model_dump_json()
        for n in (60, 512)
    )
    assert len(large) < 1.1 * len(small)


def test_read_recent_traffic_merges_latest_images_of_one_model_across_servers(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(traffic, "WINDOW_SIZE", 5)
    monkeypatch.setattr(traffic, "MAX_FILES", 3)
    output = OutputDirectory.from_path(tmp_path)

    def make_version(model_id):
        return SimpleNamespace(
            card=SimpleNamespace(model_id=model_id), read_drift_reference=lambda: REFERENCE
        )

    def record_traffic(model_id, brightnesses):
        recorder = traffic.TrafficRecorder(output, make_version(model_id))
        prediction = {name: values[0] for name, values in vars(make_observations(1, 0)).items()}
        for brightness in brightnesses:
            recorder.add(SimpleNamespace(**prediction | {"brightness": brightness}))
        recorder.save()

    record_traffic("served", range(8))
    record_traffic("served", [8, 9])
    record_traffic("other", [100])
    recent = traffic.read_recent_traffic(output, make_version("served"))
    assert recent["brightness"].ravel().tolist() == [5, 6, 7, 8, 9]
    record_traffic("other", [100])
    assert len(list((tmp_path / "traffic").iterdir())) == 3


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 19, 511, 5000])
def test_compute_t_tail_matches_scipy(degrees_of_freedom):
    t_values = np.array([0, 0.01, 0.5, 2, 4, 9, 30, 1e9])
    expected = 2 * stdtr(degrees_of_freedom, -t_values)
    assert compute_t_tail(t_values, degrees_of_freedom) == pytest.approx(expected, rel=1e-6)
