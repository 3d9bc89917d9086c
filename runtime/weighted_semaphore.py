"""A semaphore from which each thread acquires a variable amount."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class WeightedSemaphore:
    """Grants requests in order. An `amount` above the capacity acquires the whole capacity."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._available = capacity
        self._condition = threading.Condition()
        self._queue_lock = threading.Lock()  # prevents small requests from starving a large one

    def acquire(self, amount: int) -> None:
        amount = min(amount, self._capacity)
        with self._queue_lock, self._condition:
            self._condition.wait_for(lambda: self._available >= amount)
            self._available -= amount

    def release(self, amount: int) -> None:
        with self._condition:
            self._available += min(amount, self._capacity)
            self._condition.notify()

    @contextmanager
    def reserve(self, amount: int) -> Iterator[None]:
        self.acquire(amount)
        try:
            yield
        finally:
            self.release(amount)
