"""Generates and curates candidates in rounds, until enough are accepted or the time is spent."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from sarsynth.core.curation.pipeline import CurationPipeline
from sarsynth.core.data.dataset import Sample
from sarsynth.core.jobs.context import JobContext
from sarsynth.core.training.progress import Progress
from sarsynth.core.training.time_budget import TimeBudget

SURPLUS = "surplus"  # `Sample.dropped` of an accepted candidate beyond the target count

_MIN_ROUND_SIZE = 10  # curation compares a slice with the others of its round
_MAX_FIRST_ROUND_SIZE = 32
_MAX_ROUND_SIZE = 128
_MAX_CANDIDATES_PER_ACCEPTED = 20
_MIN_CANDIDATES_BEFORE_ABORT = 200
_GENERATION_TIME_FRACTION = 0.8  # of a round, until one has been timed
_ROUND_FILE = "round.json"

# Takes the candidates' indices, an output directory and a callback for each sampling step.
GenerateCandidates = Callable[[range, Path, Callable[[], None]], Iterator[Sample]]


class RoundResult(BaseModel):
    """The stored result of one round. Image paths are relative to the round's directory."""

    samples: list[Sample]
    seconds: float
    generating_seconds: float


@dataclass(frozen=True)
class RejectionSampler:
    """Alternates generation and curation. Each round is a cached stage of the job."""

    generate_candidates: GenerateCandidates
    pipeline: CurationPipeline
    context: JobContext

    def collect_candidates(
        self, target_count: int, seconds: float, progress: Progress
    ) -> tuple[list[Sample], str | None]:
        """Return every candidate, and the reason if fewer than `target_count` were accepted."""
        samples: list[Sample] = []
        accepted_count = round_number = 0
        elapsed_seconds = generating_seconds = progress_stop = 0.0
        while accepted_count < target_count:
            round_number += 1
            remaining_seconds = seconds - elapsed_seconds
            if reason := _find_stop_reason(
                samples, accepted_count, elapsed_seconds, remaining_seconds
            ):
                return samples, reason

            acceptance_rate = (accepted_count + 1) / (len(samples) + 2)  # Laplace's estimate
            size = max(
                math.ceil((target_count - accepted_count) / acceptance_rate), _MIN_ROUND_SIZE
            )
            size = min(size, _MAX_ROUND_SIZE if samples else _MAX_FIRST_ROUND_SIZE)
            start = max(accepted_count / target_count, elapsed_seconds / seconds, progress_stop)
            expected_fraction = (accepted_count + size * acceptance_rate) / target_count
            progress_stop = max(min(expected_fraction, 1), start)
            generation_fraction = (
                generating_seconds / elapsed_seconds if samples else _GENERATION_TIME_FRACTION
            )
            run_round = partial(
                self._run_round,
                range(len(samples), len(samples) + size),
                remaining_seconds * generation_fraction,
                progress.select_range(start, progress_stop, f"round {round_number}"),
            )
            directory = self.context.run_cached_stage(f"round-{round_number}", run_round)

            result = RoundResult.model_validate_json((directory / _ROUND_FILE).read_bytes())
            samples += [sample.with_paths(directory.joinpath) for sample in result.samples]
            accepted_count += sum(sample.dropped is None for sample in result.samples)
            elapsed_seconds += result.seconds
            generating_seconds += result.generating_seconds
        return samples, None

    def _run_round(
        self, indices: range, generation_seconds: float, progress: Progress, directory: Path
    ) -> None:
        start_time = time.monotonic()
        generation_progress = progress.select_range(0, _GENERATION_TIME_FRACTION)
        candidates: list[Sample] = []

        def report_progress() -> None:
            generation_progress.report(len(candidates) / len(indices), "generating")

        stream = self.generate_candidates(indices, directory, report_progress)
        for _ in TimeBudget(seconds=generation_seconds).iterate(indices, 0, 1):
            candidates.append(next(stream))
        generating_seconds = time.monotonic() - start_time
        curated = self.pipeline.curate_samples(
            candidates, directory, progress.select_range(_GENERATION_TIME_FRACTION, 1)
        )
        result = RoundResult(
            samples=[
                sample.with_paths(lambda path: path.relative_to(directory)) for sample in curated
            ],
            seconds=time.monotonic() - start_time,
            generating_seconds=generating_seconds,
        )
        (directory / _ROUND_FILE).write_text(result.model_dump_json(), "utf-8")


def mark_surplus(candidates: Sequence[Sample], target_count: int, seed: int) -> list[Sample]:
    """Keep `target_count` of the accepted `candidates` at random, as SVDDD does."""
    accepted = [index for index, sample in enumerate(candidates) if sample.dropped is None]
    surplus = set(np.random.default_rng(seed).permutation(accepted)[target_count:].tolist())
    return [
        replace(sample, dropped=SURPLUS) if index in surplus else sample
        for index, sample in enumerate(candidates)
    ]


def _find_stop_reason(
    samples: Sequence[Sample], accepted_count: int, elapsed_seconds: float, remaining_seconds: float
) -> str | None:
    counts = Counter(sample.dropped for sample in samples if sample.dropped)
    detail = "".join(
        f" ({step} dropped {count} of {len(samples)})" for step, count in counts.most_common(1)
    )
    if samples and remaining_seconds < 2 * elapsed_seconds / len(samples):
        return f"the time ran out{detail}; raise `minutes`"
    abort_count = max(_MIN_CANDIDATES_BEFORE_ABORT, _MAX_CANDIDATES_PER_ACCEPTED * accepted_count)
    if len(samples) >= abort_count:
        return (
            f"under 1 candidate in {_MAX_CANDIDATES_PER_ACCEPTED} passes{detail}; "
            "give the generator more `minutes`, or inspect the dropped slices"
        )
    return None
