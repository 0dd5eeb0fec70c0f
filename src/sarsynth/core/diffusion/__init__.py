"""Diffusion models that generate SAR slices from boxes and tags, with their training."""
