"""Wall-clock measurement, and the output format of the speed benchmarks."""

import statistics
import time
from collections.abc import Callable

import torch

from sarsynth.core.training.device import select_device

DEVICE = select_device(None)
ON_GPU = DEVICE.type == "cuda"


def measure_seconds(
    function: Callable[[], object], repeat_count: int = 1, warm_up: bool = False
) -> float:
    """Return the median duration of `repeat_count` calls, after one untimed call if `warm_up`."""
    if warm_up:
        _time_call(function)
    return statistics.median(_time_call(function) for _ in range(repeat_count))


def measure_step_seconds(run_step: Callable[[], object], cpu_step_count: int = 1) -> float:
    """Return the mean duration of a training step, after untimed steps.

    A GPU runs 20 steps between two synchronizations, since a training overlaps its steps.
    """
    step_count = 20 if ON_GPU else cpu_step_count

    def run_steps() -> None:
        for _ in range(step_count):
            run_step()

    return measure_seconds(run_steps, warm_up=True) / step_count


def print_comparison(
    task_name: str, seconds: float, baseline_name: str, baseline_seconds: float
) -> None:
    """Print a Markdown table row with both durations and the speedup over the baseline."""
    speedup = baseline_seconds / seconds
    print(
        f"| {task_name} | {seconds:.3g} s | {baseline_name} | {baseline_seconds:.3g} s "
        f"| {speedup:.2f}x |",
        flush=True,
    )


def _time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - start_time
