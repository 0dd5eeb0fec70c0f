"""Generate labelled slices, and feed them to a PyTorch DataLoader.

Usage: python examples/dataloader.py
"""

import torch
from torch.utils.data import DataLoader

from sarsynth import Client
from sarsynth.client import Sample


def collate_samples(samples: list[Sample]) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Return images of shape (batch, 1, height, width) in [0, 1], and each one's box corners."""
    images = torch.stack([torch.from_numpy(sample.image) for sample in samples])
    return images[:, None] / 255, [torch.from_numpy(sample.corners) for sample in samples]


def main() -> None:
    """Print the shapes of each batch. `client.get_dataset(NAME)` works in the same way."""
    layouts = [
        {"boxes": [{"cx": 64, "cy": 64, "w": 46, "h": 19, "angle_deg": angle_deg}]}
        for angle_deg in range(0, 180, 45)
    ]
    with Client() as client:
        samples = client.generate(layouts=layouts, prompt="road", width=128, height=128, seed=0)
        loader = DataLoader(
            samples, batch_size=2, shuffle=True, num_workers=1, collate_fn=collate_samples
        )
        for images, corners in loader:
            print(f"images {tuple(images.shape)}, first boxes {tuple(corners[0].shape)}")


if __name__ == "__main__":
    main()
