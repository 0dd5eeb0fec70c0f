"""Computes the items of a sequence ahead of their use, in background threads."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class Prefetcher[Item]:
    """Returns `build(index)`, and meanwhile builds the items of the next `depth` indices.

    `build` must be thread-safe. With a `depth` of 0, no thread starts. Call `close` after use.
    """

    def __init__(self, build: Callable[[int], Item], depth: int) -> None:
        self._build = build
        self._depth = depth
        self._executor = ThreadPoolExecutor(max(depth, 1), thread_name_prefix="prefetch")
        self._futures: dict[int, Future[Item]] = {}

    def get(self, index: int) -> Item:
        """Return the item, or raise what building it raised. A repeated `index` is built again."""
        for next_index in range(index + 1, index + 1 + self._depth):
            if next_index not in self._futures:
                self._futures[next_index] = self._executor.submit(self._build, next_index)
        if index in self._futures:
            return self._futures.pop(index).result()
        return self._build(index)

    def close(self) -> None:
        """Discard the unused items, and wait for the threads to end."""
        self._executor.shutdown(cancel_futures=True)
        self._futures.clear()
