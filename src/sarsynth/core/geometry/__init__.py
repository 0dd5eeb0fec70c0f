"""Rotated boxes and the operations on them: IoU, non-maximum suppression and rasterization."""
