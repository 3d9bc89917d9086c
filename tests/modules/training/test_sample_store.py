import numpy as np

from pixelrail.modules.training.sample_store import Sample, SampleOrigin, SampleStore


def make_store(features, labels, class_count):
    samples = (
        (SampleOrigin(f"{index:04}", (1, 1), 0), Sample((np.float32(row),), np.array(label)))
        for index, (row, label) in reversed(list(enumerate(zip(features, labels, strict=True))))
    )
    return SampleStore(samples, class_count)


def test_iterate_batches_sorts_by_id_and_pads_last_batch():
    batches = make_store(np.eye(5), range(5), 5).iterate_batches(3)
    assert [targets.tolist() for _, targets in batches] == [[0, 1, 2], [3, 4, -1]]


def test_iterate_batches_caps_size_at_sample_count():
    store = make_store(np.eye(3), range(3), 3)
    assert [targets.tolist() for _, targets in store.iterate_batches(65_536)] == [[0, 1, 2]]
    ((_, targets),) = store.iterate_batches(65_536, replica_count=2)
    assert targets.tolist() == [0, 1, 2, -1]
