"""Progress reporting for library code, which knows nothing of the job that runs it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

# Receives the completed fraction of the whole task, the stage name and the training loss.
ProgressCallback = Callable[[float, str, float | None], None]


@dataclass(frozen=True)
class Progress:
    """Maps the progress of a subtask, from 0 to 1, to the range `start` to `stop` of a task.

    `Progress()` discards every report. The callback may raise to cancel the task, so long loops
    should report on every iteration.
    """

    callback: ProgressCallback | None = None
    start: float = 0.0
    stop: float = 1.0
    stage_prefix: str = ""

    def report(self, fraction: float, stage: str, loss: float | None = None) -> None:
        """Report that `fraction` of this subtask is complete, and that it is now in `stage`."""
        if self.callback is not None:
            self.callback(self._to_task_fraction(fraction), self.stage_prefix + stage, loss)

    def select_range(self, start: float, stop: float, name: str = "") -> Progress:
        """Return the progress of the part from `start` to `stop`. `name` prefixes its stages."""
        return replace(
            self,
            start=self._to_task_fraction(start),
            stop=self._to_task_fraction(stop),
            stage_prefix=f"{self.stage_prefix}{name}: " if name else self.stage_prefix,
        )

    def _to_task_fraction(self, fraction: float) -> float:
        return self.start + fraction * (self.stop - self.start)
