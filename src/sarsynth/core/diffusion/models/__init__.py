"""The diffusion model architectures, behind the interface in `base`."""
