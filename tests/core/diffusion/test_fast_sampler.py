"""Tests of the `fast` sampler: its solver, its guidance near boxes, and large targets."""

import numpy as np
import pytest
import torch

from sarsynth.core.data.crops import from_sqrt_amplitude, to_sqrt_amplitude
from sarsynth.core.diffusion.canvas import Canvas
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.diffusion.conditioning import Channel, Conditioning, render_conditioning
from sarsynth.core.diffusion.guidance import GuidedDenoiser
from sarsynth.core.diffusion.large_targets import generate_insertion_guide
from sarsynth.core.diffusion.models.compact import CompactDiffusionModel
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.diffusion.solver import solve_dpmpp_2m
from sarsynth.core.diffusion.speckle import compute_speckle_statistics
from sarsynth.core.diffusion.target_regions import compute_target_weights, find_target_windows
from sarsynth.core.geometry.box import Box
from tests.support.factories import create_speckle_image, measure_contrast

SHIPS = STARTERS_DIRECTORY / "ships"
SMALL_BOX = Box(32, 32, 30, 10, 30, "ship")
LARGE_BOX = Box(128, 128, 100, 40, 0, "ship")


def load_model(sampler="fast"):
    config = GeneratorCard.read(SHIPS).model_copy(update={"sampler": sampler})
    return CompactDiffusionModel.load(SHIPS, config).requires_grad_(False)


def create_conditioning(boxes):
    channels = torch.from_numpy(render_conditioning(192, 192, ["ship"], boxes))[None]
    return Conditioning(channels, [("sea",)], torch.zeros(1, 4), torch.zeros(1, 3))


def test_a_card_without_a_sampler_keeps_the_karras_schedule():
    fields = GeneratorCard.read(SHIPS).model_dump(exclude={"sampler"})
    model = CompactDiffusionModel(GeneratorCard(**fields))
    sigmas = model.detail.get_sampling_sigmas(12)
    assert (sigmas[0], sigmas[-1]) == pytest.approx((8, 0.02))
    assert not model.detail.preserve_variance and not model.detail.guides_only_targets


@pytest.mark.parametrize("steps", [4, 6, 12, 50])
@pytest.mark.parametrize("speckle_std", [0.08, 0.15])
def test_solver_preserves_the_standard_deviation_of_gaussian_speckle(steps, speckle_std):
    sigmas = load_model().detail.get_sampling_sigmas(steps)

    def denoise(x, sigma):
        return x * speckle_std**2 / (speckle_std**2 + sigma**2)

    x = torch.tensor(float(np.hypot(sigmas[0], speckle_std)))
    output_std = solve_dpmpp_2m(denoise, x, sigmas, preserve_variance=True).item()
    assert output_std == pytest.approx(speckle_std, rel=0.13)


def test_target_windows_are_disjoint_and_cover_the_weights():
    boxes = [Box(80, 80, 170, 6, 45, "ship"), Box(130, 30, 8, 4, 0, "ship"), SMALL_BOX]
    conditioning = create_conditioning([*boxes, Box(190, 190, 4, 4, 0, "ship")])
    counts = torch.zeros(1, 1, 192, 192)
    for window in find_target_windows(conditioning, 8):
        counts[window] += 1
    assert (counts.min(), counts.max()) == (0, 1)
    assert counts[compute_target_weights(conditioning, 8) > 0].all()


def test_guidance_in_windows_approximates_guidance_on_the_whole_image():
    model, conditioning = load_model(), create_conditioning([SMALL_BOX])
    x = torch.randn(1, 1, 192, 192, generator=torch.Generator().manual_seed(0))
    unguided, windowed = (
        GuidedDenoiser(model, model.detail, conditioning, scale)(x, 1.0) for scale in (1, 2)
    )
    model.supports_batching = True
    whole = GuidedDenoiser(model, model.detail, conditioning, 2)(x, 1.0)
    assert (windowed - whole).norm() < 0.3 * (whole - unguided).norm()
    assert torch.equal(windowed[..., 80:], unguided[..., 80:])


@pytest.mark.parametrize(("sampler", "expected"), [("fast", 1), ("karras", 0)])
def test_only_the_fast_sampler_guides_the_inside_of_large_boxes(sampler, expected):
    model = load_model(sampler)
    canvas = Canvas(SliceRequest(192, 192, (SMALL_BOX, LARGE_BOX)), model)
    channels = canvas.render_channels(model.detail.level_config, np.ones((24, 24), np.float32))
    assert channels[Channel.GUIDE_MASK, 128, 128] == expected
    assert channels[Channel.GUIDE_MASK, 32, 32] == 0


def test_insertion_guide_shows_the_new_targets_and_masks_the_small_ones():
    pixels = create_speckle_image(width=200, height=184)
    guide = generate_insertion_guide(
        load_model(),
        to_sqrt_amplitude(pixels),
        scene_boxes=[],
        new_boxes=[SMALL_BOX, LARGE_BOX],
        tags=("sea",),
        speckle_statistics=compute_speckle_statistics(pixels),
        noise_rng=torch.Generator().manual_seed(0),
        steps=4,
        guidance=2,
        on_step=lambda: None,
    )
    assert guide.sqrt_amplitude.shape == pixels.shape
    assert measure_contrast(from_sqrt_amplitude(guide.sqrt_amplitude), LARGE_BOX) > 1.5
    assert (guide.mask[32, 32], guide.mask[128, 128]) == (0, 1)
