"""Map a function over a stream with a thread pool. Decoders and hashes release the GIL."""

import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Never

MAX_THREADS = 32  # each may hold a decoded image
THREAD_OVERHEAD_SECONDS = 0.0004  # shorter tasks run faster serially than in a pool
MAX_SERIAL_LAG_SECONDS = 0.02  # the accumulated time above that rate that triggers the pool
MIN_THREADED_BATCH_SIZE = 128  # it doubles while calls stay slow


def count_cores() -> int:
    return os.process_cpu_count() or 1


def create_done_future(outcome: object) -> Future[Any]:
    """Return a future that has `outcome` as its exception, if it is one, or else as its result."""
    future: Future[Any] = Future()
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
    return future


def map_ordered[Item, Result, Error: Exception = Never](
    items: Iterable[Item],
    submit: Callable[[Item], Future[Result]],
    max_pending: int,
    returned_errors: tuple[type[Error], ...] = (),
    get_weight: Callable[[Item], float] = lambda item: 1,
) -> Iterator[tuple[Item, Result | Error]]:
    """Yield each item in order with its result, or its error if that is in `returned_errors`.

    Items are read ahead while the sum of the pending items' weights is below `max_pending`.
    """
    pending: deque[tuple[Item, Future[Result]]] = deque()

    def pop_result() -> tuple[Item, Result | Error]:
        item, future = pending.popleft()
        error = future.exception()
        return item, error if isinstance(error, returned_errors) else future.result()

    def is_full() -> bool:
        return sum(get_weight(item) for item, _ in pending) >= max_pending

    try:
        for item in items:
            pending.append((item, submit(item)))
            while pending and (pending[0][1].done() or is_full()):
                yield pop_result()
        while pending:
            yield pop_result()
    finally:
        for _, future in pending:
            future.cancel()


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, is_large: bool = False
) -> Iterator[Result]:
    """Map in order. Unlike `Executor.map`, read only a few items ahead of the results.

    With `is_large` (such as full-resolution frames), run serially to bound memory use.
    """
    if is_large:
        yield from map(function, items)
        return
    thread_count = min(count_cores(), MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as pool:
        results = map_ordered(items, lambda item: pool.submit(function, item), 4 * thread_count)
        yield from (result for _, result in results)


def map_adaptively[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Map serially while calls are fast (such as cache hits), and otherwise in threads.

    It returns to serial calls after a batch, because one slow call may only have filled a cache.
    """
    stream, batch_size = iter(items), MIN_THREADED_BATCH_SIZE
    while True:
        budget, serial_count = MAX_SERIAL_LAG_SECONDS, 0
        for item in stream:
            start_time = time.perf_counter()
            result = function(item)
            elapsed = time.perf_counter() - start_time
            budget = min(budget + THREAD_OVERHEAD_SECONDS - elapsed, MAX_SERIAL_LAG_SECONDS)
            serial_count += 1
            yield result
            if budget < 0:
                break
        else:
            return
        batch_size = (
            2 * batch_size if serial_count < MIN_THREADED_BATCH_SIZE else MIN_THREADED_BATCH_SIZE
        )
        yield from map_in_threads(function, itertools.islice(stream, batch_size))
