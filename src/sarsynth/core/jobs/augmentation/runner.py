"""Runs the augmentation job: detector, pseudo-labels, generator, candidates, quality check."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from sarsynth.core.curation.factory import DetectorStepFactory, build_curation_steps
from sarsynth.core.curation.hsgagm import ReferenceHistograms
from sarsynth.core.curation.leakage import check_data_leakage
from sarsynth.core.curation.pipeline import CurationPipeline
from sarsynth.core.curation.step import CurationStep
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.slices import iter_tiles
from sarsynth.core.data.split_overlap import describe_training_overlaps, find_training_overlaps
from sarsynth.core.detection.config import find_starter_detector
from sarsynth.core.detection.pseudo_labels import (
    BoxesByIndex,
    find_unlabelled_indices,
)
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.diffusion.sample_generator import load_cached_pipeline
from sarsynth.core.errors import ModelError
from sarsynth.core.jobs.augmentation.candidates import CandidateGenerator
from sarsynth.core.jobs.augmentation.generator_setup import (
    InitialWeights,
    get_generator_time_fraction,
    prepare_initial_weights,
)
from sarsynth.core.jobs.augmentation.pseudo_labelling import PseudoLabeller, attach_pseudo_labels
from sarsynth.core.jobs.augmentation.quality_check import QualityCheck
from sarsynth.core.jobs.augmentation.rejection_sampling import (
    SURPLUS,
    RejectionSampler,
    mark_surplus,
)
from sarsynth.core.jobs.augmentation.result import AugmentationSummary
from sarsynth.core.jobs.augmentation.schedule import PhaseSchedule
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.augmentation.validation import compute_target_count
from sarsynth.core.jobs.augmentation.working_set import select_working_indices
from sarsynth.core.jobs.context import JobContext, JobOutput, NewModels
from sarsynth.core.jobs.shared.detector_setup import create_step_factory
from sarsynth.core.jobs.shared.environment import create_overlap_callback
from sarsynth.core.jobs.training.runner import train_model
from sarsynth.core.training.progress import Progress

# Fractions of the time budget. The candidates get the remainder, and need not use all of it.
_SCORER_TIME_FRACTION = 0.04
_STORE_TIME_FRACTION = 0.03

_FAILED_QUALITY = "quality"  # `Sample.dropped` of every slice of a set that fails the check


def run_augmentation(spec: AugmentationSpec, context: JobContext) -> JobOutput[AugmentationSummary]:
    """Return the dataset with every candidate appended, and the models that the job trained."""
    return _Augmentation(spec, context).run()


class _Augmentation:
    """The state that the phases of one augmentation pass on."""

    def __init__(self, spec: AugmentationSpec, context: JobContext) -> None:
        self._spec = spec
        self._context = context
        self._curation = spec.resolve_curation_config()
        self._schedule = PhaseSchedule(Progress(context.report_progress), spec.time_budget_seconds)
        self._input = context.fetch_dataset(spec.dataset_id)
        # An earlier augmentation's pseudo-labels must not pass for annotations.
        self._dataset = self._input.with_samples(
            sample.without_pseudo_labels() for sample in self._input.all_samples
        )
        self._real = self._dataset.select_real()
        working_indices = select_working_indices(self._dataset, spec.time_budget_seconds)
        self._labeller = PseudoLabeller(
            spec, self._dataset, context, self._schedule, working_indices
        )
        self._pseudo_labels: BoxesByIndex = {}
        self._overlap: dict[str, str] = {}
        self._warnings: list[str] = []
        self._new_models: NewModels = {}

    def run(self) -> JobOutput[AugmentationSummary]:
        spec, context = self._spec, self._context
        # What can fail the job comes before the generator's long training.
        initial_weights = self._check_inputs()
        # The check of the starter generator for leaks covers its detector.
        starter = find_starter_detector(spec.model or initial_weights.model, spec.detector)
        self._labeller = replace(self._labeller, starter_directory=starter)
        step_factory = self._prepare_detector()
        steps = self._build_curation_steps(step_factory)
        quality_check = self._check_detector(step_factory) if step_factory else None
        model, model_directory = self._prepare_generator(initial_weights)

        card = GeneratorCard.read(model_directory)
        curation = CurationPipeline(steps, card.output)
        target_count = compute_target_count(spec, self._real)
        diffusion_pipeline = load_cached_pipeline(model_directory, context.device)
        generator = CandidateGenerator(
            spec, self._dataset, self._pseudo_labels, model, card, diffusion_pipeline
        )
        sampler = RejectionSampler(generator.generate_candidates, curation, context)
        phase = self._schedule.allocate_last_phase(_STORE_TIME_FRACTION)
        candidates, shortfall = sampler.collect_candidates(
            target_count, phase.seconds, phase.progress
        )
        candidates = mark_surplus(candidates, target_count, spec.seed)
        dropped_counts = curation.count_dropped(candidates)
        dropped_counts[SURPLUS] = sum(sample.dropped == SURPLUS for sample in candidates)

        quality, failure = (
            quality_check.check_candidates(candidates) if quality_check else (None, None)
        )
        if failure:
            dropped_counts[_FAILED_QUALITY] = _count_kept(candidates)
            candidates = [replace(s, dropped=s.dropped or _FAILED_QUALITY) for s in candidates]

        context.report_progress(self._schedule.allocated_fraction, "storing")
        base = self._apply_pseudo_label_option()
        summary = AugmentationSummary(
            wanted=target_count,
            generated=len(candidates),
            dropped=dropped_counts,
            kept=_count_kept(candidates),
            shortfall=failure or shortfall,
            real=len(self._real),
            guessed=len(self._pseudo_labels),
            pseudo_labelled=sum(sample.pseudo_labelled for sample in base),
            from_model=initial_weights.model,
            quality=quality,
            warnings=self._warnings,
            overlap=self._overlap,
        )
        augmented = base.with_samples([*base.all_samples, *candidates])
        return JobOutput(summary, augmented, self._new_models)

    def _get_working_set(self) -> Dataset:
        return self._labeller.select_working_set(self._pseudo_labels)

    def _check_inputs(self) -> InitialWeights:
        """Look for leaks between the splits and from the models, and check the time budget."""
        spec, context = self._spec, self._context
        working_set = self._get_working_set()
        if len(working_set) < len(self._real):
            self._warnings.append(
                f"To hold the time budget, the models were trained on, and `overlap` covers, "
                f"{len(working_set):,} of the {len(self._real):,} real images. The dataset's "
                "report lists every overlap between its splits."
            )
        initial_weights = prepare_initial_weights(spec, working_set, context)
        self._warnings += initial_weights.warnings
        self._overlap |= initial_weights.overlap
        on_image = create_overlap_callback(context)
        self._overlap |= describe_training_overlaps(find_training_overlaps(working_set, on_image))
        if spec.model is not None:
            directory = context.fetch_model_directory(spec.model)
            self._overlap |= check_data_leakage(
                directory, self._real, "model", spec.allow_overlap, on_image
            )
        return initial_weights

    def _prepare_detector(self) -> DetectorStepFactory | None:
        """Resolve the detector and the pseudo-labels, if the job needs either."""
        spec = self._spec
        unlabelled_count = len(find_unlabelled_indices(self._dataset))
        if spec.uses_pseudo_labels and unlabelled_count:
            detector, self._pseudo_labels = self._labeller.label_dataset()
            if len(self._pseudo_labels) < unlabelled_count:
                self._warnings.append(
                    f"The time budget covered pseudo-labels for {len(self._pseudo_labels):,} of "
                    f"the {unlabelled_count:,} unlabelled images; raise `minutes` for the rest."
                )
        elif self._curation.needs_detector:
            detector = self._labeller.prepare_detector()
        else:
            return None
        self._overlap |= detector.overlap
        self._new_models |= detector.new_models
        phase = self._schedule.allocate_phase(_SCORER_TIME_FRACTION)
        reference_key = f"{spec.dataset_id}-{'guessed' if self._pseudo_labels else 'real'}"
        if (sample_count := len(self._get_working_set())) < len(self._real):
            reference_key += f"-{sample_count}"
        return create_step_factory(
            detector.directory,
            self._get_working_set,
            reference_key,
            self._context,
            phase.progress,
            phase.seconds,
        )

    def _check_detector(self, step_factory: DetectorStepFactory) -> QualityCheck:
        check = QualityCheck.from_dataset(step_factory.detector, self._dataset, self._report_check)
        if problem := check.find_detector_problem():
            spec = self._spec
            # A detector or a step count that the user chose is the user's decision.
            is_default = "detector_id" in self._new_models and spec.detector_step_count is None
            if is_default and spec.from_model is not None:
                raise ModelError(f"{problem}; check the labels, or raise `minutes`")
            self._warnings.append(f"{problem.capitalize()}.")
        return check

    def _report_check(self) -> None:
        self._context.report_progress(self._schedule.allocated_fraction, "checking the targets")

    def _build_curation_steps(self, step_factory: DetectorStepFactory | None) -> list[CurationStep]:
        tiles = iter_tiles(self._get_working_set().select_training())
        histograms = ReferenceHistograms.from_images(tile.pixels for tile in tiles)
        return build_curation_steps(self._curation, lambda sample: histograms, step_factory)

    def _prepare_generator(self, initial_weights: InitialWeights) -> tuple[str, Path]:
        """Return the id or name of the generator, and its directory."""
        spec, context = self._spec, self._context
        if spec.model is not None:
            return spec.model, context.fetch_model_directory(spec.model)
        stage = "generator"
        fraction = get_generator_time_fraction(spec, self._real)
        phase = self._schedule.allocate_phase(fraction, stage)
        name = f"generator-{context.job_id}"
        training_spec = spec.build_generator_training_spec(
            name, initial_weights.model, initial_weights.read_card(context), phase.seconds
        )
        dataset = self._get_working_set()
        directory = context.run_cached_stage(
            stage, partial(train_model, training_spec, dataset, context, phase.progress, stage)
        )
        self._new_models["generator_id"] = name, directory
        return name, directory

    def _apply_pseudo_label_option(self) -> Dataset:
        """Return the input with new pseudo-labels, with none, or else unchanged."""
        if self._spec.pseudo_labels is False:
            return self._dataset
        if not self._pseudo_labels:
            return self._input
        return attach_pseudo_labels(self._dataset, self._pseudo_labels)


def _count_kept(candidates: list[Sample]) -> int:
    return sum(sample.dropped is None for sample in candidates)
