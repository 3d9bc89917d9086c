import time
from concurrent.futures import ThreadPoolExecutor

from pixelrail.runtime.weighted_semaphore import WeightedSemaphore


def test_weighted_semaphore_enforces_capacity_and_runs_oversized_weight_alone():
    semaphore, reserved, totals = WeightedSemaphore(10), [], []

    def reserve_weight(weight):
        with semaphore.reserve(weight):
            reserved.append(weight)
            time.sleep(0.002)
            totals.append(sum(reserved))
            reserved.remove(weight)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(reserve_weight, [3, 6, 99, 4, 2] * 10))
    assert all(total <= 10 or total == 99 for total in totals) and totals.count(99) == 10
