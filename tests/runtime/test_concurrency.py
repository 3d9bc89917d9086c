import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from pixelrail.runtime import concurrency


@pytest.fixture
def run_task(monkeypatch):
    """A task that advances a mock clock, and returns whether it ran on the main thread."""
    clock = [0.0]
    monkeypatch.setattr(concurrency.time, "perf_counter", lambda: clock[0])

    def advance_clock(seconds):
        clock[0] += seconds
        return threading.current_thread() is threading.main_thread()

    return advance_clock


@pytest.mark.parametrize("map_function", [concurrency.map_in_threads, concurrency.map_adaptively])
def test_map_functions_keep_order_and_bound_read_ahead(map_function):
    stream = itertools.count()
    results = list(itertools.islice(map_function(lambda number: -number, stream), 500))
    assert results == list(range(0, -500, -1))
    assert next(stream) <= 501 + 4 * concurrency.MAX_THREADS


def test_map_adaptively_switches_to_threads_after_slow_item(run_task):
    ran_on_main_thread = list(concurrency.map_adaptively(run_task, [0.0001] * 1000 + [0.03] * 4))
    assert ran_on_main_thread == [True] * 1001 + [False] * 3


def test_map_ordered_returns_only_listed_errors():
    with ThreadPoolExecutor(2) as pool:
        submit = partial(pool.submit, int)
        results = dict(concurrency.map_ordered(["1", "x", "3"], submit, 2, (ValueError,)))
        assert list(results) == ["1", "x", "3"]
        assert (results["1"], type(results["x"]), results["3"]) == (1, ValueError, 3)
        with pytest.raises(TypeError):
            list(concurrency.map_ordered([None], submit, 2, (ValueError,)))


def test_map_adaptively_returns_to_serial_calls(run_task):
    after_warmup = list(concurrency.map_adaptively(run_task, [1] + [0.0001] * 1000))
    assert after_warmup[0] and not after_warmup[1] and all(after_warmup[300:])
    assert sum(concurrency.map_adaptively(run_task, [1] * 5000)) < 10
