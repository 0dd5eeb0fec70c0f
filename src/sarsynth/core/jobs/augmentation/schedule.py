"""Divides an augmentation's time budget and progress among its consecutive phases."""

import time
from dataclasses import dataclass

from sarsynth.core.training.progress import Progress

_MIN_LAST_PHASE_FRACTION = 0.25  # of its allocation, so that an overrun still leaves an output


@dataclass(frozen=True)
class Phase:
    """One phase's progress range, and its time budget in seconds."""

    progress: Progress
    seconds: float


class PhaseSchedule:
    """Allocates consecutive fractions of `progress` and of a budget of `seconds`."""

    def __init__(self, progress: Progress, seconds: float) -> None:
        self._progress = progress
        self._seconds = seconds
        self._start_time = time.monotonic()
        self.allocated_fraction = 0.0

    def allocate_phase(self, fraction: float, name: str = "") -> Phase:
        """Return the next `fraction` of the job. `name` prefixes the phase's progress stages."""
        start = self.allocated_fraction
        self.allocated_fraction += fraction
        progress = self._progress.select_range(start, self.allocated_fraction, name)
        return Phase(progress, self._seconds * fraction if fraction else 0)

    def allocate_last_phase(self, reserved_fraction: float) -> Phase:
        """Return the rest of the job but for `reserved_fraction`.

        The phase is shortened by any time that the earlier phases of this attempt have overrun.
        """
        phase = self.allocate_phase(1 - self.allocated_fraction - reserved_fraction)
        elapsed_seconds = time.monotonic() - self._start_time
        remaining_seconds = self._seconds * self.allocated_fraction - elapsed_seconds
        min_seconds = phase.seconds * _MIN_LAST_PHASE_FRACTION
        return Phase(phase.progress, min(phase.seconds, max(remaining_seconds, min_seconds)))
