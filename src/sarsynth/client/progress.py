"""Displays a job's progress on standard error: a bar, or lines if there is no terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from sarsynth.api.schemas import JobState

_LINE_INTERVAL_SECONDS = 30
_NEW_STAGE_LINE_INTERVAL_SECONDS = 5
_NOTEBOOK_BAR_LENGTH = 30  # characters
_NOTEBOOK_LINE_LENGTH = 120  # characters

ProgressListener = Callable[[JobState], None]


@contextmanager
def display_progress() -> Iterator[ProgressListener]:
    """Yield a function to call with each state of one job."""
    console = Console(stderr=True)
    if console.is_jupyter:  # Rich's bar would need ipywidgets.
        try:
            yield _redraw_notebook_line
        finally:
            print(file=sys.stderr)
    elif console.is_interactive:
        text = TextColumn("{task.description}", markup=False)
        note = TextColumn("{task.fields[note]}", markup=False)
        columns = (text, BarColumn(), TaskProgressColumn(), note)
        with Progress(*columns, console=console, redirect_stdout=False) as bar:
            task = bar.add_task("", total=1, note="")
            yield lambda job: bar.update(
                task, description=job.kind, completed=job.progress.done, note=_format_note(job)
            )
    else:
        yield ProgressLog().update


class ProgressLog:
    """Prints a line every 30 s, and one for a new stage if the last line is 5 s old."""

    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self._get_time = get_time
        self._last_line_time = get_time()
        self._last_stage: tuple[str, str | None] | None = None

    def update(self, job: JobState) -> None:
        """Print the state of `job` if a line is due."""
        stage = (job.status, job.progress.stage)
        is_new_stage = stage != self._last_stage
        interval = _NEW_STAGE_LINE_INTERVAL_SECONDS if is_new_stage else _LINE_INTERVAL_SECONDS
        if self._get_time() - self._last_line_time < interval:
            return
        self._last_line_time = self._get_time()
        self._last_stage = stage
        line = f"{job.kind} {job.id}: {job.progress.done:.0%}, {_format_note(job)}"
        print(line, file=sys.stderr, flush=True)


def _redraw_notebook_line(job: JobState) -> None:
    bar = ("█" * round(job.progress.done * _NOTEBOOK_BAR_LENGTH)).ljust(_NOTEBOOK_BAR_LENGTH, "░")
    line = f"{job.kind} {bar} {job.progress.done:.0%} {_format_note(job)}"
    print(f"\r{line.ljust(_NOTEBOOK_LINE_LENGTH)}", end="", file=sys.stderr, flush=True)


def _format_note(job: JobState) -> str:
    if job.status != "running":
        return job.status
    progress = job.progress
    parts = [progress.stage or "starting"]
    if progress.loss is not None:
        parts.append(f"loss {progress.loss:.3f}")
    if progress.seconds_left is not None:
        minutes, seconds = divmod(round(progress.seconds_left), 60)
        parts.append(f"{'up to ' if progress.is_time_limited else ''}{minutes}:{seconds:02d} left")
    return ", ".join(parts)
