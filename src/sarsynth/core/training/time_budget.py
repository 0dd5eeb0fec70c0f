"""Iteration with progress reports and a time limit."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass


@dataclass
class TimeBudget:
    """The time limit of a task that consists of one or more loops.

    Attributes:
        report_callback: Receives the task's progress, from 0 to 1, before each item.
        seconds: The time limit of the whole task.
        was_truncated: Whether a loop ran out of time before its last item.
    """

    report_callback: Callable[[float], None] = lambda progress: None
    seconds: float = math.inf
    was_truncated: bool = False

    def iterate[T](
        self, items: Sequence[T], start: float, stop: float, min_count: int = 1
    ) -> Iterator[T]:
        """Yield `items` for at most `seconds * (stop - start)`, but at least `min_count`.

        `start` and `stop` are the task's progress, from 0 to 1, before and after this loop.
        """
        start_time = time.monotonic()
        timeout_seconds = self.seconds * (stop - start)
        for index, item in enumerate(items):
            elapsed_fraction = (time.monotonic() - start_time) / timeout_seconds
            if index >= min_count and elapsed_fraction >= 1:
                self.was_truncated = True
                return
            loop_progress = min(max(index / len(items), elapsed_fraction), 1)
            self.report_callback(start + (stop - start) * loop_progress)
            yield item
