"""Generates an augmentation's candidates by index, so that any attempt gets the same ones."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.detection.pseudo_labels import BoxesByIndex
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.layout_sampler import LayoutSampler
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.sample_generator import SampleGenerator
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.jobs.augmentation.class_balance import resolve_class_weights
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.augmentation.validation import resolve_sources

_SEEDS_PER_JOB = 10**7
_SYNTHETIC_NAME = re.compile(r"synthetic_(\d{1,15})")


class CandidateGenerator:
    """Samples layouts from `dataset`, and generates their slices with the generator `model`."""

    def __init__(
        self,
        spec: AugmentationSpec,
        dataset: Dataset,
        pseudo_labels: BoxesByIndex,
        model: str,
        card: GeneratorCard,
        pipeline: DiffusionPipeline,
    ) -> None:
        self._generator = SampleGenerator(
            pipeline, model, card.steps, card.guidance, lambda _, index: dataset.all_samples[index]
        )
        sources = resolve_sources(spec, dataset, card)
        self._layouts = LayoutSampler(
            dataset,
            spec.dataset_id,
            spec.layout_kind,
            spec.seed,
            sources,
            pseudo_labels,
            class_weights=resolve_class_weights(spec, dataset),
            scene_cache=self._generator.scene_cache,
        )
        # Without tags, the generator samples some at random, as SVDDD does.
        self._allowed_tags = set(card.tags if spec.preset == "default" else ())
        self._split = next((sample.split for sample in dataset if sample.split == "train"), None)
        self._first_seed = _choose_first_seed(spec.seed, dataset)

    def generate_candidates(
        self, indices: range, output_directory: Path, on_step: Callable[[], None]
    ) -> Iterator[Sample]:
        """Yield the candidates with these `indices`. `on_step` is called at each sampling step."""
        requests = ((self._sample_request(index), self._first_seed + index) for index in indices)
        for sample in self._generator.generate_samples(requests, output_directory, on_step):
            yield replace(sample, split=self._split)

    def _sample_request(self, index: int) -> SliceRequest:
        request = self._layouts.sample_layout(index)
        return replace(request, tags=tuple(t for t in request.tags if t in self._allowed_tags))


def _choose_first_seed(job_seed: int, dataset: Dataset) -> int:
    """Return a seed above those in `dataset`, since a slice is named after its seed."""
    matches = (_SYNTHETIC_NAME.fullmatch(sample.name) for sample in dataset.all_samples)
    next_seeds = [int(match[1]) + 1 for match in matches if match]
    return max([job_seed % _SEEDS_PER_JOB * _SEEDS_PER_JOB, *next_seeds])
