"""Rotated object detectors: configuration, training, inference and metrics."""
