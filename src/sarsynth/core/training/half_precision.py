"""Stores the frozen weights of a network in bf16, without losing their fp32 values."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class HalfPrecisionWeights:
    """Converts frozen linear layers and convolutions to bf16, and keeps the originals on the CPU.

    Autocast would round the same weights at every call, so results under autocast do not change.
    """

    def __init__(self) -> None:
        self._originals: list[tuple[nn.Parameter, Tensor]] = []

    def convert(self, network: nn.Module) -> None:
        """Convert the frozen layers of `network`. Afterwards it runs only under bf16 autocast."""
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and not layer.weight.requires_grad:
                for parameter in layer.parameters():
                    self._originals.append((parameter, parameter.data.cpu()))
                    parameter.data = parameter.data.to(torch.bfloat16)

    def revert(self) -> None:
        """Undo every `convert`."""
        for parameter, original in self._originals:
            parameter.data = original.to(parameter.device)
        self._originals.clear()

    @contextmanager
    def use_originals(self) -> Iterator[None]:
        """Expose the fp32 values on the CPU, to save them or to load others in place."""
        devices = [parameter.device for parameter, _ in self._originals]
        for parameter, original in self._originals:
            parameter.data = original
        try:
            yield
        finally:
            for (parameter, original), device in zip(self._originals, devices, strict=True):
                parameter.data = original.to(device, torch.bfloat16)
