"""One ControlNet training step on two 512² slices, compared with a plain diffusers loop."""

from functools import partial
from typing import Any

import torch
from diffusers import DDPMScheduler
from torch.nn import functional

from benchmarks.speed.full_size import (
    GENERATOR_CONFIG,
    build_full_size_components,
    build_stage,
    build_training_config,
)
from benchmarks.speed.timing import DEVICE, ON_GPU, measure_step_seconds, print_comparison
from sarsynth.core.diffusion.models.stable_diffusion import StableDiffusion
from sarsynth.core.diffusion.sd_trainer import StableDiffusionTrainer
from sarsynth.core.training.distributed import DistributedGroup

BATCH_SIZE = 2
LEARNING_RATE = 1e-5
BASELINE_NAME = "a plain diffusers loop"


def measure_diffusers_step(components: dict[str, Any]) -> float:
    """Return the seconds per step, in fp32 on a CPU or with fp16 autocast on a GPU."""
    vae = components["vae"].requires_grad_(False)
    unet = components["unet"].requires_grad_(False)
    text_encoder = components["text_encoder"].requires_grad_(False)
    controlnet = components["controlnet"]
    scheduler = DDPMScheduler()
    optimizer = torch.optim.AdamW(controlnet.parameters(), lr=LEARNING_RATE)
    images, masks = torch.rand(2, BATCH_SIZE, 3, 512, 512, device=DEVICE)
    token_ids = torch.zeros(BATCH_SIZE, 77, dtype=torch.long, device=DEVICE)

    def run_step() -> None:
        with torch.autocast(DEVICE.type, torch.float16, enabled=ON_GPU):
            latents = vae.encode(images).latent_dist.sample() * vae.config.scaling_factor
            noise = torch.randn_like(latents)
            timesteps = torch.randint(1000, (BATCH_SIZE,), device=DEVICE)
            noisy_latents = scheduler.add_noise(latents, noise, timesteps)
            text_embeddings = text_encoder(token_ids)[0]
            down_residuals, mid_residual = controlnet(
                noisy_latents, timesteps, text_embeddings, masks, return_dict=False
            )
            prediction = unet(
                noisy_latents,
                timesteps,
                text_embeddings,
                down_block_additional_residuals=down_residuals,
                mid_block_additional_residual=mid_residual,
            ).sample
            loss = functional.mse_loss(prediction, noise)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(controlnet.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()

    return measure_step_seconds(run_step)


def main() -> None:
    """Print the rows for a cold and a warm latent cache."""
    components = build_full_size_components()
    baseline_seconds = measure_diffusers_step(components)
    model = StableDiffusion(GENERATOR_CONFIG, components)
    for name, slice_count in (("uncached", 200), ("cached", 1)):
        stage = build_stage("boxes", BATCH_SIZE, slice_count=slice_count)
        trainer = StableDiffusionTrainer(model, [stage], build_training_config("full"), DEVICE)
        steps = trainer.run(DistributedGroup())
        seconds = measure_step_seconds(partial(next, steps))
        print_comparison(f"sd training, {name} latents", seconds, BASELINE_NAME, baseline_seconds)


if __name__ == "__main__":
    main()
