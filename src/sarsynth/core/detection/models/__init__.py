"""Detector architectures. Each family module defines `build_model`, which the factory calls."""
