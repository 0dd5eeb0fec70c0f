"""The `sd` model: a Stable Diffusion 1.x checkpoint with a ControlNet."""

import colorsys
import hashlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    AutoencoderKL,
    ControlNetModel,
    DPMSolverMultistepScheduler,
    StableDiffusionControlNetPipeline,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import CLIPTextModel, CLIPTokenizer

from sarsynth.core.diffusion.card import GeneratorConfig
from sarsynth.core.diffusion.conditioning import Channel, Conditioning
from sarsynth.core.diffusion.models.base import (
    CascadeLevel,
    Denoiser,
    DiffusionModel,
    LevelConfig,
    Stage,
    load_expanded_state_dict,
)
from sarsynth.core.diffusion.models.sd_checkpoint import (
    NO_SAFETY_CHECKER,
    load_pretrained_components,
)
from sarsynth.core.errors import InputError
from sarsynth.core.training.cuda_graphs import wrap_in_cuda_graph
from sarsynth.core.training.device import get_sampling_dtype
from sarsynth.core.training.half_precision import HalfPrecisionWeights

PROMPT_FILE = "prompt_embedding.safetensors"

_VAE_SCALE_FACTOR = 8  # image pixels per latent pixel
_MAX_LATENT_CACHE_BYTES = 4 * 2**30
_CLASS_HUE_STEP = 0.618  # the golden ratio spreads any number of hues evenly


def format_prompt(tags: Sequence[str]) -> str:
    """Return the text prompt for `tags`, such as "SAR image, sea, harbor"."""
    return ", ".join(["SAR image", *tags])


def create_optimizer(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    """Return the optimizer of either stage. The trainer sets its learning rate."""
    return torch.optim.AdamW(parameters, lr=0, weight_decay=1e-2, fused=True)


def get_control_layers(controlnet: Any) -> list[nn.Module]:
    """Return the layers that a ControlNet does not copy from its U-Net."""
    return [
        controlnet.controlnet_cond_embedding,
        controlnet.controlnet_down_blocks,
        controlnet.controlnet_mid_block,
    ]


class StableDiffusion(DiffusionModel, CascadeLevel):
    """A latent diffusion model, which is its own only cascade level.

    `components` holds diffusers' `vae`, `unet`, `text_encoder`, `tokenizer` and `scheduler`, and
    optionally its `controlnet`.
    """

    bytes_per_pixel = 12_000

    def __init__(self, config: GeneratorConfig, components: dict[str, Any]) -> None:
        super().__init__()
        self.generator_config = config
        self.vae = components["vae"]
        self.unet = components["unet"]
        self.text_encoder = components["text_encoder"]
        self.tokenizer = components["tokenizer"]
        self.controlnet: Any = components.get("controlnet")
        crop_size = self.unet.config.sample_size * _VAE_SCALE_FACTOR
        self.level_config = LevelConfig(
            scale=1,
            side_multiple=_VAE_SCALE_FACTOR,
            guide_cell_size=32,
            crop_size=crop_size,
            on_target_fraction=0.5,
            grid_step=crop_size // 4,  # Crops on a grid repeat, so their latents can be cached.
        )
        self._uses_controlnet = self.controlnet is not None
        self._text_embedding_cache: dict[str, Tensor] = {}
        self._latent_cache: dict[bytes, Tensor] = {}
        self._control_embedding: nn.Module = nn.Identity()
        self._input_dtype = torch.float32
        self.half_precision_weights = HalfPrecisionWeights()
        self._set_scheduler(components["scheduler"])
        self.learned_prompt = None
        if config.prompt == "learned":
            self.learned_prompt = nn.Parameter(torch.randn_like(self._embed_text("")))

    @classmethod
    def from_checkpoint(cls, source: Path | str, config: GeneratorConfig) -> StableDiffusion:
        """Load a pretrained checkpoint: a file or directory as a Path, or a hub name as a str.

        It keeps its noise schedule and prediction type. Raises InputError if `source` is not a
        Stable Diffusion 1.x text-to-image checkpoint.
        """
        components = load_pretrained_components(source)
        components["scheduler"] = DPMSolverMultistepScheduler.from_config(
            components["scheduler"].config,
            timestep_spacing="trailing",
            algorithm_type="dpmsolver++",
            solver_order=2,
            use_karras_sigmas=False,
        )
        for name in ("vae", "unet", "text_encoder"):
            components[name].float()
        return cls(config, components)

    @classmethod
    def load(cls, directory: Path, config: GeneratorConfig) -> StableDiffusion:
        """Load a directory that `save` wrote."""
        # Fixed classes and safetensors only, so that an uploaded model cannot select code to run.
        network_classes: dict[str, Any] = {
            "vae": AutoencoderKL,
            "unet": UNet2DConditionModel,
            "text_encoder": CLIPTextModel,
        }
        if (directory / "controlnet").is_dir():
            network_classes["controlnet"] = ControlNetModel
        components = {
            name: network_class.from_pretrained(directory / name, use_safetensors=True)
            for name, network_class in network_classes.items()
        }
        components["tokenizer"] = CLIPTokenizer.from_pretrained(directory / "tokenizer")
        components["scheduler"] = DPMSolverMultistepScheduler.from_pretrained(
            directory / "scheduler"
        )
        model = cls(config, components)
        if model.learned_prompt is not None:
            model.learned_prompt.data = load_file(directory / PROMPT_FILE)["prompt_embeds"]
        return model

    def save(self, directory: Path) -> None:
        """Write a pipeline that diffusers' `from_pretrained` loads."""
        components = {
            "vae": self.vae,
            "unet": self.unet,
            "text_encoder": self.text_encoder,
            "tokenizer": self.tokenizer,
            "scheduler": self.scheduler,
        }
        pipeline_class: Any = StableDiffusionPipeline
        if self.controlnet is not None:
            pipeline_class = StableDiffusionControlNetPipeline
            components["controlnet"] = self.controlnet
        for component in components.values():
            # `_name_or_path` holds a local path, which an export must not disclose.
            if hasattr(component, "register_to_config"):
                component.register_to_config(_name_or_path="")
        pipeline = pipeline_class(**components, **NO_SAFETY_CHECKER, requires_safety_checker=False)
        with self.half_precision_weights.use_originals():
            pipeline.save_pretrained(directory)
        if self.learned_prompt is not None:
            prompt = self.learned_prompt.detach().cpu()
            save_file({"prompt_embeds": prompt}, directory / PROMPT_FILE)

    @property
    def levels(self) -> Sequence[CascadeLevel]:
        return (self,)

    @property
    def has_zero_snr(self) -> bool:
        """Whether the last noise level of the schedule is pure noise."""
        return bool(self.scheduler.config.rescale_betas_zero_snr)

    def convert_to_zero_snr(self) -> None:
        """Switch to zero terminal SNR and v-prediction (Lin et al., 2024).

        The U-Net then gives wrong results until a long full fine-tuning has adapted it.
        """
        self._set_scheduler(
            DPMSolverMultistepScheduler.from_config(
                self.scheduler.config, rescale_betas_zero_snr=True, prediction_type="v_prediction"
            )
        )

    def _set_scheduler(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        alphas = scheduler.alphas_cumprod
        self._sigmas: Tensor = ((1 - alphas) / alphas).sqrt()
        self._log_sigmas = self._sigmas.log()
        self._predicts_v = scheduler.config.prediction_type == "v_prediction"

    def begin_stage(self, stage: Stage) -> list[torch.optim.Optimizer]:
        """`scenes` trains the U-Net and any learned prompt. `boxes` trains the ControlNet."""
        self._uses_controlnet = stage == "boxes"
        if self._uses_controlnet:
            self._attach_controlnet()
            parameters = list(self.controlnet.parameters())
        else:
            parameters = list(self.unet.parameters())
            if self.learned_prompt is not None:
                parameters.append(self.learned_prompt)
        self.requires_grad_(False)
        for parameter in parameters:
            parameter.requires_grad_(True)
        return [create_optimizer(parameters)]

    def _attach_controlnet(self) -> None:
        """Create a ControlNet for the current classes, with the weights of any existing one."""
        config = self.generator_config
        channel_count = 3 if config.inputs == "masks" else Channel.MASKS + len(config.classes)
        controlnet = ControlNetModel.from_unet(self.unet, conditioning_channels=channel_count)
        if self.controlnet is not None:
            load_expanded_state_dict(controlnet, self.controlnet.state_dict())
        self.controlnet = controlnet.to(self.device)

    def prepare_for_sampling(self) -> None:
        super().prepare_for_sampling()
        dtype = self._input_dtype = get_sampling_dtype(self.device)
        for network in filter(None, (self.unet, self.controlnet, self.vae)):
            nn.Module.to(network, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.controlnet is not None:
            # The control embedding is the same at every step, so `build_denoiser` computes it once.
            self._control_embedding = self.controlnet.controlnet_cond_embedding
            self.controlnet.controlnet_cond_embedding = nn.Identity()
        self._predict = wrap_in_cuda_graph(self._predict, self.device)  # type: ignore[method-assign]

    def use_precision(self) -> AbstractContextManager[object]:
        return super().use_precision() if self._input_dtype == torch.float32 else nullcontext()

    def encode(self, sqrt_amplitude: Tensor) -> Tensor:
        keys = [hashlib.sha256(image.tobytes()).digest() for image in sqrt_amplitude.cpu().numpy()]
        latents = {key: self._latent_cache[key] for key in keys if key in self._latent_cache}
        # One image at a time, so that a latent does not depend on what else is in its batch.
        uncached = {
            key: self.encode_uncached(image[None])
            for key, image in zip(keys, sqrt_amplitude, strict=True)
            if key not in latents
        }
        for key, latent in uncached.items():
            latents[key] = latent.cpu()
            if len(self._latent_cache) * latent.nbytes < _MAX_LATENT_CACHE_BYTES:
                self._latent_cache[key] = latents[key]
        return torch.cat([latents[key] for key in keys]).to(sqrt_amplitude.device)

    def encode_uncached(self, sqrt_amplitude: Tensor) -> Tensor:
        """Like `encode`, but always runs the VAE."""
        rgb_image = (2 * sqrt_amplitude**2 - 1).expand(-1, 3, -1, -1)
        unscaled_latent: Tensor = self.vae.encode(rgb_image).latent_dist.mean
        return unscaled_latent * float(self.vae.config.scaling_factor)

    def decode(self, latent: Tensor) -> Tensor:
        unscaled_latent = (latent / self.vae.config.scaling_factor).to(self._input_dtype)
        rgb_image: Tensor = self.vae.decode(unscaled_latent).sample.float()
        return (rgb_image / 2 + 0.5).clamp(0, 1).mean(dim=1, keepdim=True).sqrt()

    def get_latent_shape(self, width: int, height: int) -> tuple[int, int, int]:
        return self.unet.config.in_channels, height // _VAE_SCALE_FACTOR, width // _VAE_SCALE_FACTOR

    def build_denoiser(self, conditioning: Conditioning) -> Denoiser:
        dtype = self._input_dtype
        embeddings = [torch.cat([self._embed_tags(tags) for tags in conditioning.tags]).to(dtype)]
        if self._uses_controlnet:
            control_image = self._build_control_image(conditioning.channels).to(dtype)
            embeddings.append(self._control_embedding(control_image))
        # Kept on the device, because each copy to a GPU waits for its queued work.
        log_sigmas = self._log_sigmas = self._log_sigmas.to(self.device)

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            timestep = (log_sigmas - sigma.log()[:, None]).abs().argmin(dim=1)
            sigma = sigma[:, None, None, None]
            # The U-Net takes the variance-preserving latent alpha * x.
            alpha = (1 + sigma**2).rsqrt()
            prediction = self._predict((alpha * x).to(dtype), timestep, *embeddings).float()
            if self._predicts_v:
                return alpha * (alpha * x - sigma * prediction)
            return x - sigma * prediction

        return denoise

    def _predict(
        self, x: Tensor, timestep: Tensor, text: Tensor, control: Tensor | None = None
    ) -> Tensor:
        """Return the U-Net's prediction of v or epsilon."""
        down_residuals = mid_residual = None
        if control is not None:
            down_residuals, mid_residual = self.controlnet(
                x, timestep, text, control, return_dict=False
            )
        return self.unet(
            x,
            timestep,
            text,
            down_block_additional_residuals=down_residuals,
            mid_block_additional_residual=mid_residual,
        ).sample

    def _build_control_image(self, channels: Tensor) -> Tensor:
        if self.generator_config.inputs == "all":
            return channels
        # The first class is white on black, as in both papers. Each other class has its own hue.
        class_count = len(self.generator_config.classes)
        hues = [(_CLASS_HUE_STEP * index) % 1 for index in range(class_count - 1)]
        colors = [(1.0, 1.0, 1.0), *(colorsys.hsv_to_rgb(hue, 1, 1) for hue in hues)]
        palette = torch.tensor(colors, device=channels.device)
        return torch.einsum("bchw,ck->bkhw", channels[:, Channel.MASKS :], palette).clamp(max=1)

    def _embed_tags(self, tags: tuple[str, ...] | None) -> Tensor:
        if tags is None:
            return self._embed_text("")
        if self.learned_prompt is not None:
            return self.learned_prompt
        return self._embed_text(format_prompt(tags))

    def _embed_text(self, text: str) -> Tensor:
        if text not in self._text_embedding_cache:
            max_length = self.text_encoder.config.max_position_embeddings
            token_ids = self.tokenizer(text, padding="max_length", max_length=max_length).input_ids
            if len(token_ids) > max_length:
                raise InputError(
                    f"{text!r} has {len(token_ids)} tokens, over the text encoder's limit of "
                    f"{max_length} tokens; use fewer or shorter tags",
                    "prompt",
                )
            device = self.text_encoder.device
            with torch.no_grad(), torch.autocast(device.type, enabled=False):
                embedding = self.text_encoder(torch.tensor([token_ids], device=device))[0]
            self._text_embedding_cache[text] = embedding.to(self.device)
        return self._text_embedding_cache[text].to(self.device)

    def build_unconditional_input(self, conditioning: Conditioning) -> Conditioning:
        return replace(conditioning, tags=[None] * len(conditioning.tags))

    def is_guided(self, sigma: float) -> bool:
        return sigma > self.generator_config.guided_above

    def get_sampling_sigmas(self, steps: int) -> list[float]:
        self.scheduler.set_timesteps(steps)
        return list(self.scheduler.sigmas[:-1].tolist())

    def sample_training_sigmas(self, count: int, rng: torch.Generator) -> Tensor:
        return self._sigmas[torch.randint(len(self._sigmas), (count,), generator=rng)]

    def compute_loss_weight(self, sigma: Tensor) -> Tensor:
        """Return the factor from the squared error in x to that in v or epsilon."""
        return sigma**-2 + (1 if self._predicts_v else 0)
