"""DPM-Solver++ 2M (Lu et al., 2022) for latents of the form x + sigma * epsilon."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor

# (noisy latents, sigma) -> estimated clean latents
SamplingDenoiser = Callable[[Tensor, float], Tensor]

# Fitted so that 4 steps reproduce the speckle of real slices; see `solve_dpmpp_2m`.
_EXTRAPOLATION_PER_SQUARED_STEP = 0.1
_FINAL_EXTRAPOLATION = 0.3


def solve_dpmpp_2m(
    denoise: SamplingDenoiser,
    x: Tensor,
    sigmas: Sequence[float],
    sample_noise: Callable[[], Tensor] | None = None,
    preserve_variance: bool = False,
) -> Tensor:
    """Return the clean latents of `x`, which has the noise level `sigmas[0]`.

    `sigmas` is positive and decreasing, and `denoise` is called once for each. The solver
    integrates the ODE, or the SDE if `sample_noise` gives standard normal noise shaped like `x`.

    A large step loses variance, which smooths speckle: for Gaussian data of standard deviation s,
    a first-order step keeps cos(atan(sigma / s) - atan(next sigma / s)) of the amplitude.
    `preserve_variance` offsets that loss by extrapolating further, by a term that vanishes with the
    square of the step size in log sigma, and by extrapolating the last estimate too.
    """
    estimate = extrapolated = denoise(x, sigmas[0])
    for step in range(1, len(sigmas)):
        sigma = sigmas[step]
        sigma_ratio = sigma / sigmas[step - 1]
        if sample_noise is None:
            x = extrapolated.lerp(x, sigma_ratio)
        else:
            noise_scale = sigma * math.sqrt(1 - sigma_ratio**2)
            x = extrapolated.lerp(x, sigma_ratio**2) + noise_scale * sample_noise()
        previous_estimate, estimate = estimate, denoise(x, sigma)
        if step + 1 < len(sigmas):
            # r in algorithm 2: the ratio of consecutive step sizes in log sigma.
            step_ratio = math.log(sigma_ratio) / math.log(sigmas[step + 1] / sigma)
            extrapolated = estimate + (estimate - previous_estimate) / (2 * step_ratio)
            if preserve_variance:
                weight = _EXTRAPOLATION_PER_SQUARED_STEP * math.log(sigma_ratio) ** 2
                extrapolated += weight * (estimate - previous_estimate)
        elif preserve_variance:
            return estimate + _FINAL_EXTRAPOLATION * (estimate - previous_estimate)
    return estimate
