"""Fine-tunes Stable Diffusion and its ControlNet within the memory of the device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from sarsynth.core.diffusion.config import FineTuneMethod, FineTuneOption, GeneratorTrainingConfig
from sarsynth.core.diffusion.models.base import Stage
from sarsynth.core.diffusion.models.lora import add_adapters, merge_adapters
from sarsynth.core.diffusion.models.sd_memory import MemoryEstimator, StagePlan
from sarsynth.core.diffusion.models.stable_diffusion import (
    StableDiffusion,
    create_optimizer,
    get_control_layers,
)
from sarsynth.core.diffusion.trainer import GeneratorTrainer
from sarsynth.core.training.device import get_free_memory, has_bfloat16
from sarsynth.core.training.distributed import DistributedGroup
from sarsynth.core.training.trainer import StageConfig, TrainingState

_SETTINGS_FILE = "fine_tuning.json"


class FineTuningSettings(BaseModel):
    """The choices that a resumed training must repeat, on whichever device it resumes.

    Attributes:
        methods: The method of each stage.
        noise_offset: See `GeneratorPreset`.
        zero_snr: Whether the checkpoint was converted to v-prediction with zero terminal SNR.
    """

    methods: dict[Stage, FineTuneMethod]
    noise_offset: float
    zero_snr: bool = False


class StableDiffusionTrainer(GeneratorTrainer):
    """Trains each stage in full or with LoRA, and moves `model` from the CPU to `device`.

    Raises InputError, before anything is moved, if a stage cannot fit in `available_bytes`, which
    defaults to the device's free memory.

    After `run`, the adapters are merged, so `model` has the layers of a plain diffusers pipeline.
    """

    model: StableDiffusion

    def __init__(
        self,
        model: StableDiffusion,
        stages: Sequence[StageConfig[Stage]],
        config: GeneratorTrainingConfig,
        device: torch.device,
        available_bytes: float | None = None,
    ) -> None:
        self.model = model
        self._config = config
        self._requested_stages = stages
        self._has_bfloat16 = has_bfloat16(device)
        self._estimator = MemoryEstimator(model, self._has_bfloat16)
        self._available_bytes = available_bytes or get_free_memory(device)
        self._adapted_network: torch.nn.Module | None = None
        self._plans = self._plan_stages({stage.stage: config.preset.fine_tune for stage in stages})
        model.to(device)
        # Each prompt is embedded once, so the text encoder needs no device memory.
        model.text_encoder.cpu()
        super().__init__(model, self._apply_learning_rates(), config.seed)
        # Zero terminal SNR already lets a model choose the brightness of a slice.
        self.noise_offset = 0 if model.has_zero_snr else config.preset.noise_offset
        self._is_converted_to_zero_snr = False

    @property
    def settings(self) -> FineTuningSettings:
        """The choices of this training."""
        return FineTuningSettings(
            methods={stage: plan.method for stage, plan in self._plans.items()},
            noise_offset=self.noise_offset,
            zero_snr=self._is_converted_to_zero_snr,
        )

    def get_card_fields(self) -> dict[str, Any]:
        return {"fine_tuning": self.settings.model_dump()}

    def run(self, group: DistributedGroup) -> Iterator[TrainingState]:
        yield from super().run(group)
        self._end_stage()
        self._convert_frozen_weights()

    def save(self, directory: Path) -> None:
        with self.model.half_precision_weights.use_originals():
            super().save(directory)
        (directory / _SETTINGS_FILE).write_text(self.settings.model_dump_json())

    def restore(self, directory: Path) -> None:
        settings = self._read_settings(directory / _SETTINGS_FILE)
        self._plans = self._plan_stages(settings.methods)
        self.stages = self._apply_learning_rates()
        self.noise_offset = settings.noise_offset
        self._is_converted_to_zero_snr = settings.zero_snr
        if settings.zero_snr:
            self.model.convert_to_zero_snr()
        super().restore(directory)

    def _read_settings(self, path: Path) -> FineTuningSettings:
        if path.exists():
            return FineTuningSettings.model_validate_json(path.read_bytes())
        # A checkpoint without the file was trained in full and without offset noise. Under the
        # default preset, its pretrained weights were being converted to zero terminal SNR.
        config = self._config
        return FineTuningSettings(
            methods=dict.fromkeys(self._plans, "full"),
            noise_offset=0,
            zero_snr=config.checkpoint is not None and config.settings.get("preset") == "default",
        )

    def _load_weights(self, weights: Mapping[str, Tensor]) -> None:
        with self.model.half_precision_weights.use_originals():
            super()._load_weights(weights)

    def _plan_stages(self, options: Mapping[Stage, FineTuneOption]) -> dict[Stage, StagePlan]:
        return {
            stage.stage: self._estimator.plan_stage(
                stage.stage, options[stage.stage], stage.batch_size, self._available_bytes
            )
            for stage in self._requested_stages
        }

    def _apply_learning_rates(self) -> list[StageConfig[Stage]]:
        return [
            replace(stage, learning_rate=self._config.preset.lora_rate)
            if self._plans[stage.stage].method == "lora"
            else stage
            for stage in self._requested_stages
        ]

    def _begin_stage(self) -> list[torch.optim.Optimizer]:
        model, stage = self.model, self.current_stage.stage
        plan = self._plans[stage]
        self._end_stage()
        optimizers = super()._begin_stage()
        if plan.method == "lora":
            self._adapted_network = model.unet if stage == "scenes" else model.controlnet
            add_adapters(self._adapted_network)
            if stage == "boxes":
                # These layers have no pretrained weights to adapt.
                for layer in get_control_layers(model.controlnet):
                    layer.requires_grad_(True)
            trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
            optimizers = [create_optimizer(trained)]
        for network in filter(None, (model.unet, model.controlnet)):
            if plan.gradient_checkpointing:
                # diffusers' default function is a closure, which data-parallel cannot pickle.
                network.enable_gradient_checkpointing(partial(checkpoint, use_reentrant=False))
            else:
                network.disable_gradient_checkpointing()
        self._convert_frozen_weights()
        return optimizers

    def _end_stage(self) -> None:
        """Return the model to frozen fp32 weights without adapters or gradients."""
        self.model.zero_grad()
        self.model.half_precision_weights.revert()
        if self._adapted_network is not None:
            merge_adapters(self._adapted_network)
            self._adapted_network = None
        self.model.requires_grad_(False)

    def _convert_frozen_weights(self) -> None:
        model = self.model
        if self._has_bfloat16:
            for network in filter(None, (model.unet, model.controlnet, model.vae)):
                model.half_precision_weights.convert(network)
