"""Hyperparameters of generator training, and their named presets. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.diffusion.card import (
    BaseName,
    ConditioningInputs,
    GeneratorConfig,
    PromptKind,
    SamplerName,
)
from sarsynth.core.fields import PresetName

FineTuneMethod = Literal["full", "lora"]
FineTuneOption = Literal["auto", "full", "lora"]


@dataclass(frozen=True, kw_only=True)
class GeneratorPreset:
    """Hyperparameters of the two training stages and of sampling. Model cards store the fields.

    Stage 1 (`scene_*`) learns images without boxes, and stage 2 (`box_*`) learns box control.

    Attributes:
        scene_rate: Peak learning rate of stage 1. `box_rate` is that of stage 2.
        steps: Default number of sampling steps.
        guidance: Default classifier-free guidance scale.
        sampler: The sampling schedule of `compact`; see `GeneratorConfig`.
        warmup_steps: The steps over which each stage's learning rate rises to its peak.
        constant_rate: Use a constant learning rate in place of warm-up and decay.
        fine_tune: Whether `sd` trains all weights or LoRA adapters. `auto` picks, for each stage,
            `full` if it fits in the GPU's memory.
        lora_rate: Peak learning rate of a stage that trains LoRA adapters.
        noise_offset: Standard deviation of the training noise that all pixels of a channel share.
            Without it, the schedule of `sd` biases dark slices toward mid-gray.
        restore_speckle: Add back the speckle that a VAE removes.
        guided_above: The noise level (sigma) below which guidance is off, for `sd`.
    """

    prompt: PromptKind
    inputs: ConditioningInputs
    scene_steps: int
    box_steps: int
    scene_batch_size: int
    box_batch_size: int
    scene_rate: float
    box_rate: float
    steps: int
    guidance: float
    sampler: SamplerName = "karras"
    warmup_steps: int = 100
    constant_rate: bool = False
    fine_tune: FineTuneOption = "full"
    lora_rate: float = 1e-4
    noise_offset: float = 0
    restore_speckle: bool = False
    guided_above: float = 0


_COMPACT = GeneratorPreset(
    prompt="tags",
    inputs="all",
    scene_steps=200,
    box_steps=6_000,
    scene_batch_size=20,
    box_batch_size=20,
    scene_rate=2e-3,
    box_rate=2e-3,
    steps=4,
    guidance=2,
    sampler="fast",
)
# Replaces the default preset of `compact` if there is a parent model. A budget of a few minutes is
# only a few hundred steps, and stage 1 would unlearn the parent's box control.
COMPACT_FINE_TUNING_PRESET = replace(
    _COMPACT, scene_steps=0, scene_rate=1e-3, box_rate=1e-3, warmup_steps=10
)
_SD = GeneratorPreset(
    prompt="tags",
    inputs="all",
    scene_steps=15_000,
    box_steps=15_000,
    scene_batch_size=2,
    box_batch_size=2,
    scene_rate=1e-5,
    box_rate=1e-5,
    steps=25,
    guidance=2.5,
)
# The papers' learning rates are for fine-tuning, so `compact` keeps its own.
_COMPACT_PAPERS = replace(
    _COMPACT,
    inputs="masks",
    scene_steps=3_000,
    box_steps=3_000,
    steps=12,
    guidance=2.5,
    sampler="karras",
)
_SD_PAPERS = replace(_SD, inputs="masks", box_rate=5e-6, steps=100, constant_rate=True)

GENERATOR_PRESETS: dict[tuple[BaseName, PresetName], GeneratorPreset] = {
    ("compact", "default"): _COMPACT,
    ("compact", "svddd"): _COMPACT_PAPERS,
    ("compact", "kim"): replace(_COMPACT_PAPERS, prompt="learned"),
    ("sd", "default"): replace(_SD, fine_tune="auto", noise_offset=0.1, restore_speckle=True),
    ("sd", "svddd"): replace(_SD_PAPERS, scene_batch_size=1),
    ("sd", "kim"): replace(_SD_PAPERS, prompt="learned"),
}


@dataclass(frozen=True, kw_only=True)
class GeneratorTrainingConfig:
    """One training run of a generator.

    Attributes:
        generator: The networks' inputs, classes and tags.
        preset: The hyperparameters, with the request's overrides applied.
        seconds: The time budget, which the stages divide in the ratio of their step counts.
        fixed_step_stages: The stages that end at their step count even within a time budget.
        parent_directory: The model to fine-tune.
        inherit_labels: Whether `generator` has all of the parent's classes and tags.
        checkpoint: The Stable Diffusion checkpoint to start from: a path, or a hub name.
        box_samples: Glob patterns of the sample names that stage 2 trains on. Empty selects all.
        statistics_slice_count: Slices that are generated after training for the card's `output`.
        description: Copied to the model card.
        settings: The request that led to this run. Copied to the model card.
    """

    generator: GeneratorConfig
    preset: GeneratorPreset
    seed: int = 0
    seconds: float | None = None
    fixed_step_stages: frozenset[str] = frozenset()
    parent_directory: Path | None = None
    inherit_labels: bool = True
    checkpoint: Path | str | None = None
    box_samples: tuple[str, ...] = ()
    statistics_slice_count: int = 48
    description: str = ""
    settings: dict[str, Any] = field(default_factory=dict)


def select_box_samples(training: Dataset, patterns: Sequence[str]) -> Dataset:
    """Return the samples whose name matches one of the glob `patterns`, or all without patterns."""
    if not patterns:
        return training
    return training.with_samples(
        sample
        for sample in training
        if any(fnmatchcase(sample.name, pattern) for pattern in patterns)
    )
